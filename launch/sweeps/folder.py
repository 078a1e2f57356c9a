"""The sweep folder. This class owns every path in it."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from worker.common.files import PARTIAL_SUFFIX, real_path
from worker.common.pinned import PinnedCode
from worker.run.contents import entries
from worker.run.folder import RunFolder
from worker.run.records import Lock, Record
from worker.run.state import Ending, Rollback

PRUNED = "pruned: "
"""Begins the reason in a pruned run's ending."""
_TRIAL = re.compile(r"trial-(\d{3}|[1-9]\d{3,})")
_OWN_FILES = re.compile(
    r"(sweep\.json|sweep\.out|study\.jsonl|results\.csv"
    rf"|state/((ending|queue|rollback)\.json|(launch|scheduler)\.lock|{_TRIAL.pattern}\.(lock|out|json)))({re.escape(PARTIAL_SUFFIX)})?"
)


@dataclass(frozen=True)
class Queue:
    waiting_for: str | None = None
    """What the next trial waits for."""


@dataclass(frozen=True)
class TrialLaunch:
    """What the scheduler asks of a trial's launcher, and its answer."""

    given: dict[str, Any] = field(default_factory=dict)
    is_resume: bool = False
    refusal: str | None = None
    parent: int | None = None
    """The trial whose run it is to go on from."""


def trial_name(number: int) -> str:
    return f"trial-{number:03}"


class SweepFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = real_path(path)
        self.sweep_json = self.path / "sweep.json"
        self.log = self.path / "sweep.out"
        self.study = self.path / "study.jsonl"
        self.results = self.path / "results.csv"
        self.state = self.path / "state"
        self.launch_lock = Lock(self.state / "launch.lock")
        self.scheduler_lock = Lock(self.state / "scheduler.lock")
        self.queue = Record(self.state / "queue.json", Queue)
        self.rollback = Record(self.state / "rollback.json", Rollback)
        self.code = PinnedCode(self.state / "code")
        self._ending = Record(self.state / "ending.json", Ending)

    def exists(self) -> bool:
        # A run's folder stays a run's, whatever else its user keeps there.
        return os.path.lexists(self.sweep_json) and not os.path.lexists(RunFolder(self.path).run_json)

    def run(self, number: int) -> RunFolder:
        return RunFolder(self.path / trial_name(number))

    def launcher_lock(self, number: int) -> Lock:
        """Held by the command that starts or resumes a trial."""
        return Lock(self.state / f"{trial_name(number)}.lock")

    def trial_launch(self, number: int) -> Record[TrialLaunch]:
        return Record(self.state / f"{trial_name(number)}.json", TrialLaunch)

    def launcher_log(self, number: int) -> Path:
        return self.state / f"{trial_name(number)}.out"

    def trial_numbers(self) -> list[int]:
        """Of the trials that have left a trace. A link may lead to somebody else's run."""
        paths = [*self.path.glob("trial-*"), *self.state.glob("trial-*.lock")]
        names = (_TRIAL.fullmatch(path.name.removesuffix(".lock")) for path in paths)
        numbers = {int(name[1]) for name in names if name}
        return sorted(number for number in numbers if not (self.path / trial_name(number)).is_symlink())

    def is_busy(self, number: int) -> bool:
        # In this order: the launcher leaves only once the run's processes hold their locks.
        return self.launcher_lock(number).holder() is not None or bool(self.run(number).live_processes())

    def is_live(self) -> bool:
        return self.scheduler_lock.holder() is not None or any(map(self.is_busy, self.trial_numbers()))

    def has_updated(self) -> bool:
        return any(self.run(number).has_updated() for number in self.trial_numbers())

    def remove_shared_memory(self) -> None:
        for number in self.trial_numbers():
            self.run(number).remove_shared_memory()

    def contents(self) -> tuple[list[Path], list[Path]]:
        """What the sweep and its trials made here, children before their folders, and what else is here."""
        own: list[Path] = []
        foreign: list[Path] = []
        paths = [path for each in (self.path, self.state) if each.is_dir() for path in entries(each)]
        for path in paths:
            name = path.relative_to(self.path).as_posix()
            if path.is_symlink():
                foreign.append(path)
            elif path.is_dir() and _TRIAL.fullmatch(name):
                in_run, others = RunFolder(path).contents()
                own += [*in_run, path]
                foreign += others
            elif path == self.code.folder and path.is_dir():
                own += [*path.iterdir(), path]
            elif not (path == self.state and path.is_dir()):
                (own if _OWN_FILES.fullmatch(name) and path.is_file() else foreign).append(path)
        return own, foreign

    def ending(self) -> Ending | None:
        return self._ending.find()

    def end(self, ending: Ending) -> None:
        """The first ending stands."""
        if self.ending() is None:
            self._ending.write(ending)

    def clear_ending(self) -> None:
        self._ending.write(None)
