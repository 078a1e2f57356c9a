"""Segments of a uniformly random policy, which show VPN's outcome model what the greedy one never tries."""

import torch
from torch import Tensor

from worker.actor import Actor
from worker.rollouts import Rollout

_ROLLOUTS_PER_SAMPLE = 16


class RandomBuffer:
    """Holds a fixed number of segments on the CPU. It fills while it is sampled, so training starts at once."""

    def __init__(self, actor: Actor, steps: int, length: int) -> None:
        self._actor = actor
        self._length = length
        self._capacity = max(1, steps // length)
        self._filled = 0
        self._columns: list[Tensor] = []

    def sample(self, count: int) -> Rollout:
        for _ in range(_ROLLOUTS_PER_SAMPLE):
            if self._filled < self._capacity:
                self._store(self._actor.rollout(self._length, None))
        self._actor.scores.clear()
        rows = torch.randint(self._filled, (count,))
        memory, *rest = (column[rows].to(self._device) for column in self._columns)
        return Rollout(memory, *(column.transpose(0, 1) for column in rest))

    def _store(self, rollout: Rollout) -> None:
        memory, *rest = rollout
        segments = [memory, *(column.transpose(0, 1) for column in rest)]
        if not self._columns:
            self._device = memory.device
            self._columns = [torch.empty(self._capacity, *part.shape[1:], dtype=part.dtype) for part in segments]
        count = min(len(memory), self._capacity - self._filled)
        for column, part in zip(self._columns, segments, strict=True):
            column[self._filled : self._filled + count] = part[:count]
        self._filled += count
