"""With uneven simulators, all workers gather for the same time, so that a round does not wait for the slowest."""

import math
import statistics
from collections.abc import Sequence

MOST_SHARES = 4
"""A quick worker plays at most so many times its even share of a round."""
_GAIN = 0.5


def next_seconds(allowed: float, taken: Sequence[float], share_of_steps: float) -> float:
    """For the next round, after one in which the workers had `taken` those times for that share of --rollout-steps."""
    used = min(allowed, statistics.median_low(taken))
    return used / share_of_steps ** (1 if math.isinf(allowed) else _GAIN)
