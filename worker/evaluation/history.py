"""A run's scores and training curves, and the figures that a diagnosis takes from them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median, stdev
from typing import NamedTuple

from worker.envs.task import Task
from worker.run.events import Point
from worker.run.scores import Score
from worker.settings import Settings
from worker.training.schedules import is_at_limit

RECENT_POINTS = 3
_SHARE_OF_THE_START, _SHARE_OF_THE_ENDING = 0.25, 0.2


class TrainingReturn(NamedTuple):
    """Over a stretch of the run."""

    mean: float
    stderr: float
    episode_length: float


@dataclass(frozen=True)
class History:
    settings: Settings
    task: Task
    scores: Sequence[Score]
    """The first is that of the untrained policy."""
    curves: dict[str, dict[int, float]]
    """By name and step."""
    is_over: bool = False

    @classmethod
    def of(
        cls, settings: Settings, task: Task, scores: Sequence[Score], points: Iterable[Point], is_over: bool = False
    ) -> "History":
        curves = defaultdict[str, dict[int, float]](dict)
        for point in points:
            if not math.isnan(point.value):
                curves[point.tag][point.step] = point.value
        return cls(settings, task, [score for score in scores if math.isfinite(score.reward)], dict(curves), is_over)

    @property
    def is_complete(self) -> bool:
        """The run has a trained score, and no other will follow."""
        latest = self.scores[-1]
        return latest.is_trained and (self.is_over or is_at_limit(self.settings, latest.step, latest.seconds))

    def values(self, curve: str) -> list[float]:
        return list(self.curves.get(curve, {}).values())

    def recent(self, curve: str) -> float | None:
        """A median, so that one spike proves nothing."""
        return median(values[-RECENT_POINTS:]) if (values := self.values(curve)) else None

    def epoch_returns(self) -> list[float]:
        """The mean training return between each score and the next."""
        curve = self.curves.get("train/return", {})
        epochs = (
            [value for step, value in curve.items() if start.step < step <= end.step]
            for start, end in pairwise(self.scores)
        )
        return [fmean(values) for values in epochs if values]

    def early_return(self) -> Score | None:
        """The lowest in the first quarter, since the episodes that end first may be the lucky ones.

        Its episodes are taken to vary as the greedy ones do.
        """
        last, curve = self.scores[-1], self.curves.get("train/return", {})
        if not (early := [step for step in curve if step <= _SHARE_OF_THE_START * last.step]):
            return None
        step = min(early, key=curve.__getitem__)
        episodes = self.curves.get("train/episodes", {}).get(step, 1)
        return Score(0, curve[step], last.stderr * min(1, math.sqrt(last.episodes / episodes)), int(episodes), step, 0)

    def ending_of_training(self) -> TrainingReturn | None:
        """Over the last fifth of the steps up to the latest score, or from the last point if none lies there."""
        latest, counts = self.scores[-1], self.curves.get("train/episodes", {})
        curve = {step: value for step, value in self.curves.get("train/return", {}).items() if step <= latest.step}
        if not curve:
            return None
        steps = [step for step in curve if step > (1 - _SHARE_OF_THE_ENDING) * latest.step] or [max(curve)]
        returns, episodes = [curve[step] for step in steps], [counts.get(step, 1) for step in steps]
        # The curve has only means, so their spread tells of the noise, or else that of the greedy episodes.
        of_means = stdev(returns) / math.sqrt(len(returns)) if len(returns) >= RECENT_POINTS else 0.0
        stderr = of_means or latest.stderr * math.sqrt(latest.episodes / sum(episodes))
        start = max((step for step in curve if step < steps[0]), default=0)
        return TrainingReturn(fmean(returns, episodes), stderr, (steps[-1] - start) / sum(episodes))

    def rise_to(self, training: TrainingReturn) -> float:
        """What the training return has gained since its first point, or 0 if that is little."""
        first = self.values("train/return")[0]
        return training.mean - first if training.mean > first + abs(first) / 4 else 0.0
