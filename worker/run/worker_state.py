"""What a worker keeps outside the servers: its replay buffer, and its own optimiser's statistics.

Each worker has a file of its own, beside the checkpoints. A run goes on without them, if less smoothly.
"""

import functools
import json
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from worker.common.errors import InputError
from worker.common.files import PARTIAL_SUFFIX, atomic_file
from worker.run.folder import RunFolder
from worker.run.manifest import FORMAT, check_format
from worker.run.upkeep import ERRORS_OF_DAMAGE


class DamagedState(InputError):
    pass


@dataclass(frozen=True)
class WorkerState:
    made_with: dict[str, Any]
    """The settings without which the rest would mean something else."""
    updates: int = 0
    slots: list[np.ndarray] = field(default_factory=list)
    columns: list[np.ndarray] = field(default_factory=list)
    oldest: int = 0
    """The row at which the memory's ring begins. Saving it as it lies takes no copy."""

    @property
    def bytes(self) -> int:
        return sum(array.nbytes for array in (*self.slots, *self.columns))

    def save(self, path: Path) -> None:
        facts = {"format": FORMAT, "made_with": self.made_with, "updates": self.updates, "oldest": self.oldest}
        arrays: dict[str, Any] = {"facts": json.dumps(facts)}
        arrays |= {f"{kind}-{index}": each for kind in _KINDS for index, each in enumerate(getattr(self, kind))}
        path.parent.mkdir(exist_ok=True)
        with atomic_file(path) as file:
            np.savez(file, **arrays)

    @classmethod
    def load(cls, path: Path) -> "WorkerState":
        try:
            with path.open("rb") as file, np.load(file) as stored:
                facts = json.loads(stored["facts"].item())
                check_format(facts.pop("format"), path)
                return cls(**facts | {kind: [stored[n] for n in stored if n.startswith(kind)] for kind in _KINDS})
        except (*ERRORS_OF_DAMAGE, LookupError, TypeError, SyntaxError, TokenError):
            raise DamagedState(f"{path.name} is damaged") from None


_KINDS = ("slots", "columns")


def redistribute(folder: RunFolder, workers: int) -> list[str]:
    """Deals the stored rows out to another number of workers, while nothing runs. Returns warnings."""
    target, warnings = folder.worker_states(workers), list[str]()
    others = [path for path in folder.all_worker_states() if path != target]
    if others and not target.exists():
        partial = target.with_suffix(PARTIAL_SUFFIX)
        shutil.rmtree(partial, ignore_errors=True)
        try:
            partial.mkdir()
            warnings = _deal(sorted(others[0].glob("w-*.npz")), partial, workers)
            for path in others[0].glob("learner.npz"):
                shutil.copy(path, partial)
            partial.rename(target)
        except OSError as error:
            raise InputError(f"cannot deal out the replay buffers anew, in {partial}: {error.strerror}") from None
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    for path in others:
        shutil.rmtree(path)
    return warnings


def _deal(sources: list[Path], destination: Path, workers: int) -> list[str]:
    """Row r of source k goes to worker (k · workers + r mod workers) // sources.

    So each worker gets rows of every age, from only a few neighbouring sources, and each source is read once.
    """
    warnings = []

    @functools.lru_cache(maxsize=1)
    def load(index: int) -> WorkerState | None:
        try:
            return WorkerState.load(sources[index])
        except DamagedState as error:
            warnings.append(f"{error}, so that worker's replay buffer and statistics are lost.")
            return None

    for worker in range(workers if sources else 0):
        seats = range(worker * len(sources), (worker + 1) * len(sources))
        shares = [
            _share(state, [seat % workers for seat in seats if seat // workers == index], workers)
            for index in range(seats[0] // workers, seats[-1] // workers + 1)
            if (state := load(index))
        ]
        if shares:
            _merged(shares).save(destination / f"w-{worker}.npz")
    return warnings


def _share(state: WorkerState, remainders: list[int], workers: int) -> WorkerState:
    count = _rows(state)
    rows = (np.flatnonzero(np.isin(np.arange(count) % workers, remainders)) + state.oldest) % max(1, count)
    return replace(state, columns=[column[rows] for column in state.columns], oldest=0)


def _merged(shares: list[WorkerState]) -> WorkerState:
    """Oldest first, so that a memory which cannot hold all keeps the newest. The optimiser is the first share's."""
    filled = [share for share in shares if share.columns and share.made_with == shares[0].made_with]
    if len(filled) < 2:
        return replace(shares[0], columns=filled[0].columns if filled else [])
    order = np.concatenate([np.linspace(0, 1, _rows(share)) for share in filled]).argsort(kind="stable")
    columns = zip(*(share.columns for share in filled), strict=True)
    return replace(shares[0], columns=[np.concatenate(parts)[order] for parts in columns])


def _rows(state: WorkerState) -> int:
    return len(state.columns[0]) if state.columns else 0
