"""Stopping a run."""

from dataclasses import replace

from launch.backends.modes import submitted_job
from launch.backends.signalling import wait_until
from launch.state.presence import is_live
from launch.state.status import Status, read_status
from launch.supervision.replacement import Replacement
from launch.supervision.shutdown import remove_remains, shut_down, stop_run
from worker.common.errors import InputError
from worker.run.folder import RunFolder
from worker.run.state import KILLED, Ending

_STOPPED = Ending("stopped", "asked to stop")


def stop(folder: RunFolder, launch_id: str | None = None) -> Status | None:
    """Returns when it is saved and no process is left, and None if nothing was running."""
    if launch_id and folder.read_run().launch_id != launch_id:
        raise InputError(f"{folder.path} now holds another launch, which was left alone")
    # A launch that is under way has not yet started what must be stopped.
    wait_until(lambda: folder.live_processes() or folder.launch_lock.holder() is None, 30)
    job = submitted_job(folder)
    if not (job and job.may_return) and not is_live(folder):
        if any(map(folder.is_running, folder.agents())):
            shut_down(folder, KILLED)
        remove_remains(folder)
        return None
    replacement = Replacement(folder)
    replacing = (folder.read_run().launch_id, read_status(folder)) if replacement.is_pending else None
    with replacement.attended():
        stop_run(folder, _STOPPED)
        wait_until(lambda: folder.launch_lock.holder() is None, 5)
        wait_until(lambda: replacement.settle() or not replacement.is_pending, 30)  # Its launcher may do it.
    if replacing and folder.read_run().launch_id != replacing[0]:
        return replace(replacing[1], state=_STOPPED.state, reason=_STOPPED.reason, is_rolled_back=True)
    return read_status(folder)
