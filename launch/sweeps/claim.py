"""Taking a folder for a new sweep, without losing anything in it."""

import os
import shlex

from launch.runs import claim
from launch.sweeps.folder import SweepFolder
from worker.common.errors import InputError
from worker.run.folder import RunFolder


def check_usable(folder: SweepFolder) -> None:
    """Changes nothing."""
    as_run = RunFolder(folder.path)
    if os.path.lexists(as_run.run_json):
        raise InputError(f"{folder.path} holds a run. Choose another folder for the sweep with -l.")
    if not folder.exists():
        return claim.check_usable(as_run)
    if folder.is_live():
        path = shlex.quote(str(folder.path))
        raise InputError(f"{folder.path} holds a live sweep. Choose another folder with -l, or: launch stop {path}")
    if foreign := folder.contents()[1]:
        name = foreign[0].relative_to(folder.path)
        raise InputError(f"{folder.path} holds {name}, which no sweep made, so it is never overwritten.")


def erase_trials(folder: SweepFolder) -> None:
    """Leaves sweep.json to be overwritten, so that an interrupted erasure can be finished."""
    for number in folder.trial_numbers():
        folder.run(number).remove_shared_memory()
    for path in folder.contents()[0]:
        if path not in (folder.sweep_json, folder.launch_lock.path):
            path.rmdir() if path.is_dir() else path.unlink()
