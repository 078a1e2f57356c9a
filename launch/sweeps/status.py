"""What is true of a sweep now, read from its study, its trials' folders and the kernel's locks."""

import math
import shlex
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from launch.state.status import read_status
from launch.sweeps.definition import SweepDefinition
from launch.sweeps.folder import PRUNED, SweepFolder
from launch.sweeps.population import schedule
from launch.sweeps.study import Study
from launch.sweeps.trials import STATES, Configuration, Trial, ranked
from worker.common.errors import InputError
from worker.config.flags import as_arguments
from worker.run.scores import Score
from worker.run.state import Ending

KILLED = Ending("failed", "Its processes were killed. `launch resume` continues it.")


@dataclass(frozen=True, repr=False)
class SweepStatus:
    folder: SweepFolder
    definition: SweepDefinition
    state: str
    """As that of a run."""
    reason: str | None
    trials: list[Trial]
    """Without those that are yet to be sampled."""
    scheduler_pid: int | None = None
    waiting_for: str | None = None
    is_rolled_back: bool = False
    """No trial made an update, and the folder again holds the sweep that this one was to replace."""

    @property
    def is_live(self) -> bool:
        return self.state in ("starting", "running")

    @cached_property
    def ranking(self) -> list[Configuration]:
        return ranked(self.trials)

    @property
    def counts(self) -> dict[str, int]:
        counts = Counter(trial.state for trial in self.trials)
        counts["waiting"] += self.definition.total - len(self.trials)
        return {state: counts[state] for state in STATES}

    @property
    def fraction_done(self) -> float:
        ended = ("finished", "pruned", "failed")
        return sum(1 if trial.state in ended else trial.fraction_done for trial in self.trials) / self.definition.total

    @property
    def best_trial(self) -> Trial:
        """Of the best configuration or, while none has finished, of the leading one."""
        leader = self.best or next((each for each in self.ranking if each.scored), None)
        if leader is None:
            raise InputError(f"no trial in {self.folder.path} has a score yet")
        return max(leader.scored, key=lambda trial: (trial.is_trained, trial.state == "finished", trial.merit))

    @property
    def best(self) -> Configuration | None:
        return next((configuration for configuration in self.ranking if configuration.has_finished_trial), None)

    @property
    def best_command(self) -> str | None:
        if not self.best or self.definition.search.pbt:
            return None
        preset, gpus = self.definition.preset_of(self.best.values), self.definition.gpus
        flags = self.definition.typed_for(self.best.values) | ({"gpu": gpus[:1]} if gpus else {})
        arguments = as_arguments(flags | {"log": f"{self.folder.path}-best"})
        return shlex.join(["launch", *(["--preset", preset] if preset else []), *arguments])

    @property
    def schedule(self) -> list[dict[str, Any]] | None:
        """Of a population's winner, or of its leader so far."""
        return schedule(self.trials, self.best_trial) if self.definition.search.pbt and self.best else None

    def to_json(self) -> dict[str, Any]:
        plain = (
            "state",
            "reason",
            "scheduler_pid",
            "waiting_for",
            "counts",
            "best_command",
            *self._of_a_population("schedule"),
        )
        return {name: getattr(self, name) for name in plain} | {
            "ranking": [
                {"values": each.values, "score": each.score, "trials": [trial.number for trial in each.trials]}
                for each in self.ranking
            ],
            "trials": list(map(self._trial_to_json, self.trials)),
        }

    def __repr__(self) -> str:
        return f"SweepStatus(state={self.state!r}, reason={self.reason!r}, counts={self.counts})"

    def _of_a_population(self, *fields: str) -> tuple[str, ...]:
        return fields if self.definition.search.pbt else ()

    def _trial_to_json(self, trial: Trial) -> dict[str, Any]:
        plain = (
            "number",
            "values",
            "state",
            "score",
            "step",
            "seconds",
            "gpu",
            *self._of_a_population("generation", "parent"),
        )
        folder = str(self.folder.run(trial.number).path)
        return {name: getattr(trial, name) for name in plain} | {"reason": trial.reason or None, "folder": folder}


class Observer:
    """Reads a sweep again and again, at a cost that settled trials hardly add to."""

    def __init__(self, folder: SweepFolder) -> None:
        self.folder = folder
        self.definition = SweepDefinition.read(folder)
        self.study = Study(folder, self.definition)

    def trials(self) -> list[Trial]:
        """Those that were given a number."""
        trials = self.study.trials()
        for number in self.study.unsettled:
            trials[number] = self._look_at(trials[number])
        return trials

    def status(self) -> SweepStatus:
        # Locks first: a scheduler that left on purpose has then surely written everything.
        is_launching = self.folder.launch_lock.holder() is not None
        scheduler = self.folder.scheduler_lock.holder()
        trials, ending = self.trials(), self.folder.ending()
        if scheduler is not None or is_launching:
            has_trained = any(trial.state in ("running", "finished", "pruned") for trial in trials)
            state, reason = "running" if has_trained else "starting", "shutting down" if ending else None
        elif any(trial.is_live for trial in trials):
            state, reason = "running", "The scheduler is dead, so no trial starts. `launch resume` brings it back."
        else:
            state, reason = (ending or KILLED).state, (ending or KILLED).reason
            reason = " ".join(filter(None, [reason, self.folder.rollback.read().reason]))
        waiting_for = self.folder.queue.read().waiting_for if scheduler and not ending else None
        trials += [
            Trial(number, values) for number, values in enumerate(self.definition.grid[len(trials) :], len(trials))
        ]
        return SweepStatus(self.folder, self.definition, state, reason, trials, scheduler, waiting_for)

    def _look_at(self, trial: Trial) -> Trial:
        is_launching = self.folder.launcher_lock(trial.number).holder() is not None
        run = self.folder.run(trial.number)
        if not run.run_json.exists():
            return replace(trial, state="starting") if is_launching else trial
        try:
            status = read_status(run)
        except InputError as error:
            is_live = self.folder.is_busy(trial.number)
            return replace(trial, state="running" if is_live else "failed", reason=str(error))
        state, reason = status.state, status.reason or ""
        if is_launching:  # Until it leaves, the folder may still tell of the launch before.
            state, reason = "starting", ""
        elif state == "stopped" and reason.startswith(PRUNED):
            state, reason = "pruned", reason.removeprefix(PRUNED)
        return replace(
            trial,
            state=state,
            reason=reason,
            step=status.step,
            seconds=status.seconds,
            fraction_done=status.fraction_done,
            scores=_telling(status.scores),
            gpu=next(iter(status.settings.gpu), None),
            memory=sum(process.memory for process in status.processes),
        )


def _telling(scores: list[Score]) -> list[Score]:
    """The finite ones, cut down for the journal. If the latest episodes lack the metric, no earlier score stands in."""
    is_unreported = scores and math.isfinite(scores[-1].reward) and math.isnan(scores[-1].value)
    return [] if is_unreported else [score._replace(info={}) for score in scores if math.isfinite(score.value)]
