"""What a batch job runs, at first and after each requeue: python -m launch.commands.job RUN LAUNCH_ID"""

import sys

from launch.cli.follow import follow
from launch.cli.listener import TerminalListener
from launch.runs.resume import carry_out_job
from launch.views.terminal import err
from worker.common.errors import InputError, RunFailed
from worker.run.folder import RunFolder

if __name__ == "__main__":
    try:
        sys.exit(follow(carry_out_job(RunFolder(sys.argv[1]), sys.argv[2], TerminalListener()), wait=True))
    except (InputError, RunFailed) as failure:
        err.print(f"Error: {failure}")
        sys.exit(1)
