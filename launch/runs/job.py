"""What a batch job runs, at first and after each requeue: python -m launch.runs.job RUN LAUNCH_ID"""

import sys

from launch.runs import start
from launch.state.presence import is_live
from launch.backends.signalling import wait_until
from launch.views.terminal import err
from worker.common.errors import InputError, RunFailed
from worker.run.folder import Ending, RunFolder


def run(folder: RunFolder, launch_id: str) -> int:
    folder.refresh()
    # The job may be quicker than the launch that submitted it.
    wait_until(lambda: folder.launch_lock.holder() is None and folder.job.read().get("id"), 60)
    if folder.read_run().launch_id != launch_id:
        raise InputError(f"{folder.path} now holds another launch, which was left alone")
    try:
        return start.resume(folder, {}, dry_run=False, wait=True, launch_id=launch_id)
    except (InputError, RunFailed) as error:
        # Nobody may be watching this job's output, so `launch status` must tell.
        ending = folder.ending()
        if not (ending and ending.state == "finished") and not is_live(folder):
            folder.clear_ending()
            folder.end(Ending("failed", str(error)))
        raise


if __name__ == "__main__":
    try:
        sys.exit(run(RunFolder(sys.argv[1]), sys.argv[2]))
    except (InputError, RunFailed) as failure:
        err.print(f"Error: {failure}")
        sys.exit(1)
