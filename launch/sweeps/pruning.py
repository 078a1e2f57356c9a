"""Whether a trial trails the rest.

Optuna's median pruner will not do: it heeds only complete trials, at equal steps, and knows nothing of seeds or noise.
"""

import math
from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from launch.sweeps.definition import SweepDefinition, configuration_of
from launch.sweeps.trials import Trial, configurations
from worker.run.scores import STANDARD_ERRORS, Score, score_text
from worker.settings import Settings

_SCORES_JUDGED = 2
_MOST_RIVALS = 1024
"""The newest. With all, each judgement would be dearer than the last."""


class Measurement(NamedTuple):
    score: float
    """Turned so that more is better."""
    stderr: float


def reason_to_prune(trial: Trial, settings: Settings, trials: Sequence[Trial], sweep: SweepDefinition) -> str | None:
    """Compares the mean over its configuration's seeds with the median of the other configurations."""
    # Where time is the only budget, a quicker trial has earned its extra steps.
    unit, length = ("step", settings.max_step) if settings.max_step else ("seconds", settings.max_time)
    own, task, limits = configuration_of(trial.values), sweep.task_of(trial.values), sweep.limits
    comparable = [each for each in trials[-_MOST_RIVALS:] if each.scores and sweep.task_of(each.values) == task]
    rivals = [each for each in comparable if configuration_of(each.values) != own]
    if not (limits.prune and rivals and any(each.number == trial.number for each in comparable)):
        return None
    reach = max(_reach(rival, unit) for rival in rivals)
    latest = min(getattr(trial.scores[-1], unit), reach)
    if not trial.is_trained or latest <= 0 or latest < limits.grace * length:
        return None

    def lag(standing: Score) -> str | None:
        """The trial itself may be ahead of every rival, and then counts with what it has reached since."""
        point = min(getattr(standing, unit), reach)
        arrived = [each for each in comparable if _reach(each, unit) >= point]
        seeds = [each for each in arrived if configuration_of(each.values) == own]
        others = configurations(each for each in arrived if configuration_of(each.values) != own)
        ours = _mean([_measured(standing) if each.number == trial.number else _at(each, unit, point) for each in seeds])
        theirs = [_mean([_at(each, unit, point) for each in other.trials]) for other in others]
        middle = median(each.score for each in theirs)
        untrained = median(fmean(each.scores[0].merit for each in other.trials) for other in others)
        noise = math.hypot(ours.stderr, median(each.stderr for each in theirs))
        if ours.score + max(limits.prune_margin * (middle - untrained), STANDARD_ERRORS * noise) >= middle:
            return None
        where = f"step {point:,}" if unit == "step" else f"{point:,.0f} s"
        own_score, their_score = (score_text(standing.sign * merit) for merit in (ours.score, middle))
        return f"scored {own_score} at {where}, against the others' median of {their_score}"

    # One dip of its own, or one lucky score of a rival, is no reason.
    lags = [lag(score) for score in trial.scores[-_SCORES_JUDGED:] if score.is_trained]
    return lags[-1] if all(lags) else None


def _reach(trial: Trial, unit: str) -> float:
    """A finished trial's score stands from then on, even if it reached its target early."""
    return math.inf if trial.state == "finished" else getattr(trial.scores[-1], unit)


def _measured(score: Score) -> Measurement:
    return Measurement(score.merit, score.error)


def _at(trial: Trial, unit: str, point: float) -> Measurement:
    """Interpolated, since no two runs are evaluated at quite the same step."""
    positions, columns = [getattr(score, unit) for score in trial.scores], np.transpose([*map(_measured, trial.scores)])
    return Measurement(*(float(np.interp(point, positions, column)) for column in columns))


def _mean(seeds: Sequence[Measurement]) -> Measurement:
    """With the standard error that the evaluations' episodes leave in it."""
    errors = filter(math.isfinite, (each.stderr for each in seeds))
    return Measurement(fmean(each.score for each in seeds), math.hypot(*errors) / len(seeds))
