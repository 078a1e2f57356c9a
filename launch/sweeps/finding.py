"""Finding the runs and sweeps on a disk."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from launch.runs import claim as run_claim
from launch.sweeps import claim as sweep_claim
from launch.sweeps.folder import SweepFolder
from worker.common.errors import InputError
from worker.common.files import real_path
from worker.run.folder import REPLACED, RunFolder

_MOST_FOLDERS = 1_000_000


def folder_at(path: str | Path) -> RunFolder | SweepFolder:
    """As a sweep's if it holds one. What an --overwrite that was killed has moved aside comes back."""
    sweep, run = SweepFolder(path), RunFolder(path)
    if not sweep.exists():
        run_claim.settle_abandoned_overwrite(run)
    if not sweep.exists():
        return run
    sweep_claim.settle_abandoned_overwrite(sweep)
    return sweep


def folders_under(root: str | Path) -> list[RunFolder | SweepFolder]:
    """In natural order. A sweep stands for its trials, and hidden folders are passed over."""
    top = real_path(root)
    if not top.is_dir():
        raise InputError(f"{top} is not a folder")
    return [folder_at(path) for path in sorted(_walk(top), key=_natural_order)]


def _walk(top: Path) -> Iterator[Path]:
    seen: set[Path] = set()
    for path, folders, files in os.walk(top, followlinks=True):
        real = Path(path).resolve()
        if is_found := bool({"run.json", "sweep.json", REPLACED} & {*files, *folders}) and real not in seen:
            yield real
        folders[:] = [] if is_found or real in seen else [name for name in folders if not name.startswith(".")]
        seen.add(real)
        if len(seen) > _MOST_FOLDERS:
            raise InputError(f"{top} holds over {_MOST_FOLDERS:,} folders. Name one that is closer to the runs.")


def _natural_order(path: Path) -> list[int | str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(path)))]
