"""Choosing the checkpoints of one task that can fairly be compared. The tester's scores play no part in that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from launch.comparison.grouping import Experiment
from launch.state.status import Status, read_status
from worker.run.folder import RunFolder
from worker.run.scores import REACHED_TARGET
from worker.settings import Settings

_TOLERANCE = 0.05
"""No two runs save at quite the same step."""


@dataclass(frozen=True)
class Choice:
    run: RunFolder
    settings: Settings
    state: str
    step: int

    @property
    def checkpoint(self) -> Path:
        return self.run.checkpoint(self.step)


def choose(experiments: Sequence[Experiment], step: int | None) -> dict[Path, Choice]:
    """By run. Each gives its last checkpoint, or the one nearest to `step` or to where the shortest run ended."""
    statuses = [read_status(run) for experiment in experiments for run in experiment.runs]
    # With --keep-best, older ones are there because the tester liked them.
    kept = [status.folder.checkpoint_steps()[-status.settings.keep_last :] for status in statuses]
    lengths = [steps[-1] for status, steps in zip(statuses, kept, strict=True) if not _has_reached_its_target(status)]
    target = step or min(lengths, default=0)
    is_equal_time = not step and _share_a_time_limit([status.settings for status in statuses])
    choices = {}
    for status, steps in zip(statuses, kept, strict=True):
        takes_last = is_equal_time or (not step and _has_reached_its_target(status))
        takes_last |= abs(steps[-1] - target) <= _TOLERANCE * target
        chosen = steps[-1] if takes_last else min(steps, key=lambda each: abs(each - target))
        choices[status.folder.path] = Choice(status.folder, status.settings, status.state, chosen)
    return choices


def doubts(task: str, choices: Sequence[Choice], step: int | None) -> Iterator[str]:
    settings, steps = [choice.settings for choice in choices], [choice.step for choice in choices]
    if len(budgets := dict.fromkeys(map(_budget, settings))) > 1:
        yield f"{task}: the budgets differ ({'; '.join(budgets)}). Schedules follow them, also up to a common step."
    everywhere = [*steps, *filter(None, [step])]
    has_target = any(each.target_score is not None for each in settings)
    ends_at_any_step = has_target or _share_a_time_limit(settings)
    if max(everywhere) > (1 + 2 * _TOLERANCE) * min(everywhere) and (step or not ends_at_any_step):
        yield (
            f"{task}: the runs have no checkpoints at {f'step {step:,}' if step else 'a common step'}, and were scored "
            f"at {min(steps):,} to {max(steps):,}. A higher --keep-last keeps more of them."
        )
    if unfinished := [choice for choice in choices if choice.state != "finished"]:
        yield f"{task}: {len(unfinished):,} of {len(choices):,} runs are unfinished, such as {unfinished[0].run.path}."
    if has_target:
        yield f"{task}: runs end when they reach --target-score, so their steps tell more than their scores."


def _has_reached_its_target(status: Status) -> bool:
    return status.state == "finished" and (status.reason or "").startswith(REACHED_TARGET)


def _share_a_time_limit(settings: Sequence[Settings]) -> bool:
    """Then the quicker method has earned its extra steps."""
    return len({each.max_time for each in settings}) == 1 and all(
        each.max_time and not each.max_step for each in settings
    )


def _budget(settings: Settings) -> str:
    limits = [f"{settings.max_step:,} steps"] * bool(settings.max_step)
    return " or ".join(limits + [f"{settings.max_time:,g} s"] * bool(settings.max_time)) or "no limit"
