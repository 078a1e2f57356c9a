"""Whether a trial trails the rest.

Optuna's median pruner will not do: it heeds only complete trials, at equal steps, and knows nothing of seeds or noise.
"""

import math
from collections.abc import Sequence
from statistics import fmean, median

import numpy as np

from launch.sweeps.definition import configuration_of
from launch.sweeps.flags import Limits
from launch.sweeps.trials import Trial, configurations
from worker.config.settings import Settings
from worker.run.scores import best_first

_STANDARD_ERRORS = 2
_MOST_RIVALS = 1024
"""The newest. With all, each judgement would be dearer than the last."""


def reason_to_prune(trial: Trial, settings: Settings, trials: Sequence[Trial], limits: Limits) -> str | None:
    """Compares the mean over its configuration's seeds with the median of the other configurations."""
    # Where time is the only budget, a quicker trial has earned its extra steps.
    unit, length = ("step", settings.max_step) if settings.max_step else ("seconds", settings.max_time)
    own = configuration_of(trial.values)
    comparable = [
        each for each in trials[-_MOST_RIVALS:] if each.scores and each.values.get("env-id") == own.get("env-id")
    ]
    rivals = [each for each in comparable if configuration_of(each.values) != own]
    if not (limits.prune and rivals and any(each.number == trial.number for each in comparable)):
        return None
    point = min(getattr(trial.scores[-1], unit), max(_reach(rival, unit) for rival in rivals))
    if point <= 0 or point < limits.grace * length:
        return None

    seeds = [each for each in comparable if configuration_of(each.values) == own and _reach(each, unit) >= point]
    others = configurations(rival for rival in rivals if _reach(rival, unit) >= point)
    # The trial itself may be ahead of every rival, and keeps what it has reached since.
    score = fmean(_best_by(each, unit, math.inf if each.number == trial.number else point) for each in seeds)
    middle = median(fmean(_best_by(each, unit, point) for each in other.trials) for other in others)
    untrained = median(fmean(each.scores[0].reward for each in other.trials) for other in others)
    noise = math.hypot(_noise(seeds), median(_noise(other.trials) for other in others))
    allowance = max(limits.prune_margin * (middle - untrained), _STANDARD_ERRORS * noise)
    if score + allowance >= middle:
        return None
    where = f"step {point:,}" if unit == "step" else f"{point:,.0f} s"
    return f"scored {score:.2f} by {where}, against the others' median of {middle:.2f}"


def _reach(trial: Trial, unit: str) -> float:
    """A finished trial's score stands from then on, even if it reached its target early."""
    return math.inf if trial.state == "finished" else getattr(trial.scores[-1], unit)


def _best_by(trial: Trial, unit: str, point: float) -> float:
    """Interpolated, since no two runs are evaluated at quite the same step."""
    best = np.maximum.accumulate([score.reward for score in trial.scores])
    return float(np.interp(point, [getattr(score, unit) for score in trial.scores], best))


def _noise(trials: Sequence[Trial]) -> float:
    """The standard error that the evaluations' episodes leave in the mean over these trials."""
    errors = [best_first(trial.scores)[0].stderr for trial in trials]
    return math.hypot(*filter(math.isfinite, errors)) / len(trials)
