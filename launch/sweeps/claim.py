"""Taking a folder for a new sweep, without losing anything in it."""

import os
import shlex

from launch.runs import claim
from launch.supervision.replacement import Replacement
from launch.sweeps.folder import SweepFolder
from worker.common.errors import InputError
from worker.run.folder import RunFolder


def check_usable(folder: SweepFolder) -> None:
    """Changes nothing."""
    claim.check_owner(folder.path)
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


def settle_abandoned_overwrite(folder: SweepFolder) -> None:
    """If all of a sweep with --overwrite was killed before its first update, the old one comes back."""
    if (replacement := Replacement(folder)).is_pending and not RunFolder(folder.path).run_json.exists():
        claim.settle_if_dead(replacement, RunFolder(folder.path), folder.is_live)
