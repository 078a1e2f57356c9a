"""Segments of a uniformly random policy, which show VPN's outcome model what the greedy one never tries."""

from worker.actor import Actor
from worker.replay import SegmentBuffer
from worker.rollouts import Rollout

_ROLLOUTS_PER_SAMPLE = 16


class RandomBuffer:
    """It fills while it is sampled, so training starts at once."""

    def __init__(self, actor: Actor, steps: int, length: int) -> None:
        self._actor = actor
        self._length = length
        self._segments = SegmentBuffer(steps, length)

    def sample(self, count: int) -> Rollout:
        for _ in range(_ROLLOUTS_PER_SAMPLE):
            if len(self._segments) < self._segments.capacity:
                self._segments.add_rollout(self._actor.rollout(self._length, None))
        self._actor.scores.clear()
        self._actor.seen.clear()
        return self._segments.sample(count, self._actor.device)[0]
