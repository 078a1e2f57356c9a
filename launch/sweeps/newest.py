"""The run or the sweep that a command takes when it is given none."""

import contextlib
import os
from pathlib import Path

from launch.runs.default_folder import RUNS
from launch.sweeps.finding import folders_under
from launch.sweeps.folder import SweepFolder
from worker.common.errors import InputError
from worker.common.files import real_path


def newest_run() -> Path:
    """Of the user's own at any depth under ./runs, the one that was started or resumed last."""
    started: dict[Path, int] = {}
    for folder in folders_under(RUNS) if RUNS.is_dir() else ():
        with contextlib.suppress(OSError):
            manifest = folder.sweep_json if isinstance(folder, SweepFolder) else folder.run_json
            if folder.path.stat().st_uid == os.geteuid():
                started[folder.path] = manifest.stat().st_mtime_ns
    if not started:
        raise InputError(f"no run was named, and {real_path(RUNS)} holds none of yours. Name the run's folder.")
    return max(reversed(started), key=started.__getitem__)
