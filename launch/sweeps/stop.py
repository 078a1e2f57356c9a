"""Stopping a sweep."""

import contextlib
import signal
from dataclasses import replace

from launch.backends.signalling import find, kill_after_grace, send, wait_until
from launch.supervision.replacement import Replacement
from launch.sweeps.folder import SweepFolder
from launch.sweeps.results import write_results
from launch.sweeps.status import Observer, SweepStatus
from launch.sweeps.trial_runs import SECONDS_TO_LEAVE, stop_trials
from worker.common.errors import InputError
from worker.run.state import Ending

_STOPPED = Ending("stopped", "asked to stop")


def stop(folder: SweepFolder) -> SweepStatus | None:
    """Returns when every trial is saved and no process is left, and None if nothing was running."""
    # A launch that is under way has not yet started what must be stopped.
    wait_until(lambda: not folder.launch_lock.holder(), 30)
    if not folder.is_live():
        return None
    replacement = Replacement(folder)
    replacing = (folder.sweep_json.stat().st_ino, Observer(folder).status()) if replacement.is_pending else None
    with replacement.attended():
        shut_down(folder, _STOPPED)
        wait_until(lambda: replacement.settle() or not replacement.is_pending, 30)  # Its launcher may do it.
    if replacing and folder.sweep_json.stat().st_ino != replacing[0]:
        return replace(replacing[1], state=_STOPPED.state, reason=_STOPPED.reason, is_rolled_back=True)
    return Observer(folder).status()


def shut_down(folder: SweepFolder, ending: Ending) -> None:
    """Returns when no process of the sweep is left. It needs no scheduler."""
    if (pid := folder.scheduler_lock.holder()) is not None and pid <= 0:
        raise InputError(f"the sweep in {folder.path} is live on another machine or in another container")
    folder.end(ending)
    stop_trials(folder)
    if scheduler := find(folder.scheduler_lock.holder()):
        send(scheduler, signal.SIGCONT)
        kill_after_grace([scheduler], SECONDS_TO_LEAVE)
    with contextlib.suppress(OSError, InputError):
        write_results(Observer(folder).status())
