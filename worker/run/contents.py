"""Telling the files that a run has made from those of its user."""

import re
from pathlib import Path

from worker.common.files import PARTIAL_SUFFIX

PROCESS_NAME = r"(monitor|chief|learner|evaluator|test|tb|track|job|(ps|w|host|join)-\d+)"
_OWN_FILES = re.compile(
    rf"(run\.json|(cmd|kill|job)\.sh|eval\.csv(\.damaged)?|[\w-]+\.{PROCESS_NAME}\.out"
    r"|checkpoints|checkpoints/(best|step-\d+)\.pt(\.damaged)?"
    r"|checkpoints/set-aside-\d+(/((best|step-\d+)\.pt|eval\.csv))?"
    r"|(checkpoints/set-aside-\d+/)?workers-\d+(\.partial)?(/(w-\d+|learner)\.npz)?"
    r"|events|events/(train|eval)(/events\.out\.tfevents\..*)?"
    r"|state/code(/[^/]+)?"
    r"|state|state/[\w@-]+\.(json|lock|unscored|joined|probe))" + f"({re.escape(PARTIAL_SUFFIX)})?"
)
REPLACED, DISCARDED = ".replaced", ".discarded-"
"""Hidden folders in a run or a sweep: what --overwrite has moved aside, and what is being deleted."""


def entries(folder: Path) -> list[Path]:
    """Without those folders, and what NFS keeps of a deleted file that is still open."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith((REPLACED, DISCARDED, ".nfs")))


def own_and_foreign(run: Path) -> tuple[list[Path], list[Path]]:
    """What a run made in its folder, children before their folders, and what else is there."""
    own: list[Path] = []
    foreign: list[Path] = []
    folders = [run] if run.is_dir() else []
    for folder in folders:
        for path in entries(folder):
            is_own = _OWN_FILES.fullmatch(path.relative_to(run).as_posix()) and not path.is_symlink()
            (own if is_own else foreign).append(path)
            if is_own and path.is_dir():
                folders.append(path)
    return own[::-1], foreign
