"""The estimates of Agarwal et al. (2021), "Deep RL at the edge of the statistical precipice", with their intervals."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 10_000
_NUMBERS_AT_ONCE = 2**22

Statistic = Callable[..., np.ndarray]
"""Of one or more samples, along their last axis."""


class Estimate(NamedTuple):
    """With the ends of its 95% interval, which one seed does not have."""

    value: float
    low: float | None
    high: float | None


def mean(scores: np.ndarray) -> np.ndarray:
    return scores.mean(-1)


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Without the lowest and the highest quarter, rounded down."""
    return stats.trim_mean(scores, 0.25, axis=-1)


def probability_of_improvement(*samples: np.ndarray) -> np.ndarray:
    """P(x > y) + P(x = y) / 2, for a run x of one method and y of another, averaged over the tasks.

    The samples are x₁, y₁, x₂, y₂, …, a pair for each task.
    """
    signs = (np.sign(x[..., :, None] - y[..., None, :]) for x, y in zip(samples[::2], samples[1::2], strict=True))
    return np.mean([(each.mean((-2, -1)) + 1) / 2 for each in signs], 0)


def estimate(statistic: Statistic, *samples: Sequence[float]) -> Estimate:
    """Each sample is drawn from by itself, so over tasks this is the stratified bootstrap."""
    arrays = [np.array(sample, float) for sample in samples]
    if min(map(len, arrays)) < 2:
        return Estimate(float(statistic(*arrays)), None, None)
    return Estimate(float(statistic(*arrays)), *map(float, interval(statistic, arrays)))


def interval(
    statistic: Statistic, samples: Sequence[np.ndarray], resamples: int = RESAMPLES
) -> tuple[np.ndarray, np.ndarray]:
    """The percentile bootstrap, over the last axis. It is seeded, so a table comes out the same each time."""
    rng, largest = np.random.default_rng(0), max(sample.size * sample.shape[-1] for sample in samples)
    batch, values = max(1, _NUMBERS_AT_ONCE // largest), []
    for first in range(0, resamples, batch):
        rows = (rng.integers(each.shape[-1], size=(min(batch, resamples - first), each.shape[-1])) for each in samples)
        values.append(statistic(*(sample[..., own] for sample, own in zip(samples, rows, strict=True))))
    low, high = np.percentile(np.concatenate(values, -1), [2.5, 97.5], axis=-1)
    return low, high
