"""Finding the runs and sweeps on a disk."""

import json
import os
import re
from pathlib import Path

from launch.runs import claim as run_claim
from launch.sweeps import claim as sweep_claim
from launch.sweeps.folder import SweepFolder
from launch.sweeps.handle import Sweep
from worker.common.errors import InputError
from worker.common.files import real_path
from worker.run.contents import REPLACED
from worker.run.folder import RunFolder

_MANIFESTS = {"run.json", "sweep.json"}
_MOST_FOLDERS = 1_000_000


def folder_at(path: str | Path) -> RunFolder | SweepFolder:
    """As a sweep's if it holds one. What an --overwrite that was killed has moved aside comes back."""
    sweep, run = SweepFolder(path), RunFolder(path)
    if sweep.exists() or os.path.lexists(sweep.path / REPLACED / sweep.sweep_json.name):
        sweep_claim.settle_abandoned_overwrite(sweep)
    else:
        run_claim.settle_abandoned_overwrite(run)
    return sweep if sweep.exists() else run


def policy_source(path: str | Path) -> Path:
    """A sweep stands for its best trial."""
    folder = folder_at(path)
    return Sweep(folder).best().path if isinstance(folder, SweepFolder) else folder.path


def folders_under(root: str | Path) -> list[RunFolder | SweepFolder]:
    """In natural order. A sweep stands for its trials, and hidden folders are passed over."""
    top = real_path(root)
    if not top.is_dir():
        raise InputError(f"{top} is not a folder")
    return [folder_at(path) for path in sorted(_walk(top), key=_natural_order)]


def _walk(top: Path) -> list[Path]:
    """A folder that cannot be entered may be a run, so it is among them."""
    found: list[Path] = []
    seen: set[Path] = set()
    for path, folders, files in os.walk(
        top, onerror=lambda error: found.append(Path(error.filename)), followlinks=True
    ):
        real, names = real_path(path), {*files, *folders}
        is_ours = REPLACED in names or any(_has_format(real / name) for name in names & _MANIFESTS)
        is_damaged = bool(names & _MANIFESTS and names & {"state", "checkpoints"})
        if (is_ours or is_damaged) and real not in seen:
            found.append(real)
        folders[:] = [] if is_ours or real in seen else [name for name in folders if not name.startswith(".")]
        seen.add(real)
        if len(seen) > _MOST_FOLDERS:
            raise InputError(f"{top} holds over {_MOST_FOLDERS:,} folders. Name one that is closer to the runs.")
    return found


def _has_format(file: Path) -> bool:
    """Other tools use these names too. One that cannot be parsed counts as ours only if it stands alone."""
    try:
        return "format" in json.loads(file.read_bytes())
    except (OSError, ValueError, TypeError):
        return not any(path.is_dir() for path in file.parent.iterdir())


def _natural_order(path: Path) -> list[int | str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(path)))]
