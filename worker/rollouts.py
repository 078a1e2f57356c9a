"""Experience as tensors. Rollouts are time-major, [T, N, …]."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ps.wire import sendable


@dataclass(frozen=True)
class Observation:
    """A part that the environment lacks has size zero."""

    image: Tensor  # [..., C, H, W]
    vector: Tensor  # [..., D]

    def __getitem__(self, index: Any) -> "Observation":
        return Observation(self.image[index], self.vector[index])

    def __len__(self) -> int:
        return len(self.vector)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Observation":
        return Observation(function(self.image), function(self.vector))

    @staticmethod
    def from_arrays(arrays: Sequence[np.ndarray], device: torch.device) -> "Observation":
        return Observation(*(torch.from_numpy(array).to(device) for array in arrays))


class Steps(NamedTuple):
    """Single steps out of a rollout. Each is [n, …]."""

    actions: Tensor
    rewards: Tensor
    durations: Tensor
    terminated: Tensor
    next_observations: Observation


@sendable
class Rollout(NamedTuple):
    """Step t leads from observation t to observation t + 1.

    An episode's last step leads to its true final observation. The step after it only resets the
    environment, and is not `valid`.
    """

    memory: Tensor  # [N, M], the recurrent state before the first observation
    images: Tensor  # [T + 1, N, C, H, W]
    vectors: Tensor  # [T + 1, N, D]
    actions: Tensor  # [T, N] or [T, N, A]
    rewards: Tensor  # [T, N], like all below
    durations: Tensor
    terminated: Tensor
    truncated: Tensor
    valid: Tensor

    @property
    def observations(self) -> Observation:
        return Observation(self.images, self.vectors)

    @property
    def starts(self) -> Tensor:
        """Marks, among the T + 1 observations, those where a transition starts."""
        return torch.cat([self.valid, torch.zeros_like(self.valid[:1])])

    def observations_at(self, time: Tensor, env: Tensor) -> Observation:
        """`observations[time, env]`, but ten times as fast on images."""
        rows = time * self.valid.shape[1] + env
        return self.observations.map(
            lambda part: part.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, rows.shape)
        )

    def steps(self, time: Tensor, env: Tensor) -> Steps:
        columns = (self.actions, self.rewards, self.durations, self.terminated)
        actions, rewards, durations, terminated = (column[time, env] for column in columns)
        return Steps(actions, rewards, durations, terminated, self.observations[time + 1, env])

    def traces(self, ld: float) -> Tensor:
        """λ for each step, but 0 where no later step of the episode is in this rollout."""
        return ld * (self.starts[1:] & self.valid)

    def bootstraps(self, ld: float) -> Tensor:
        """Marks, among the T + 1 observations, those whose value enters a λ-return."""
        needed = self.valid & ~self.terminated & (self.traces(ld) < 1)
        return torch.cat([torch.zeros_like(needed[:1]), needed])
