"""Experience as tensors. Rollouts are time-major, [T, N, …]."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from ps.wire import sendable

Array = TypeVar("Array", Tensor, np.ndarray)


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy to a GPU does not wait for the work that is queued there. CUDA reads unpinned memory before it returns."""
    return tensor.to(device, non_blocking=tensor.is_cpu)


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
        return Observation(*(moved(torch.from_numpy(array), device) for array in arrays))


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
    environment, and is not `valid`. Nor is `padding`, where an environment was slower than others.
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

    @staticmethod
    def in_sequence(rollouts: Sequence["Rollout"]) -> "Rollout":
        """Each rollout goes on from the last observation of the one before."""
        if len(rollouts) == 1:
            return rollouts[0]
        memories, images, vectors, *steps = zip(*rollouts, strict=True)
        observations = ([parts[0][:1], *(part[1:] for part in parts)] for parts in (images, vectors))
        return Rollout(memories[0], *(torch.cat(list(parts)) for parts in (*observations, *steps)))

    @staticmethod
    def side_by_side(rollouts: Sequence["Rollout"]) -> "Rollout":
        if len(rollouts) == 1:
            return rollouts[0]
        length = max(len(rollout.valid) for rollout in rollouts)
        memories, *columns = zip(*(rollout.padded(length) for rollout in rollouts), strict=True)
        return Rollout(torch.cat(memories), *(torch.cat(column, 1) for column in columns))

    def padded(self, length: int) -> "Rollout":
        if not (missing := length - len(self.valid)):
            return self
        repeated = (torch.cat([column, column[-1:].repeat_interleave(missing, 0)]) for column in self[1:4])
        blank = (torch.cat([column, column.new_zeros(missing, column.shape[1])]) for column in self[4:])
        return Rollout(self.memory, *repeated, *blank)

    def to(self, device: torch.device) -> "Rollout":
        return Rollout(*(moved(column, device) for column in self))

    def last(self, steps: int) -> "Rollout":
        """For an encoder without a memory, since the one that it had then is not known."""
        first = max(0, len(self.valid) - steps)
        return Rollout(self.memory, *(column[first:] for column in self[1:]))

    @property
    def observations(self) -> Observation:
        return Observation(self.images, self.vectors)

    @property
    def starts(self) -> Tensor:
        """Marks, among the T + 1 observations, those where a transition starts."""
        return torch.cat([self.valid, torch.zeros_like(self.valid[:1])])

    @property
    def padding(self) -> Tensor:
        """Marks the steps in which nothing happened, not even a reset."""
        return ~self.valid & (self.durations == 0)

    @property
    def new_observations(self) -> Observation:
        """Those that its steps led to, [T · N, …], less any `padding` and the rows of agents who are away."""
        every = self.observations[1:].map(lambda part: part.flatten(0, 1))
        is_filler = (self.padding | ~self.valid & self.terminated).flatten()
        return every[~is_filler] if is_filler.any() else every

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

    def discounts(self, gamma: float) -> Tensor:
        return ~self.terminated * gamma**self.durations

    def traces(self, ld: float) -> Tensor:
        """λ for each step, but 0 where no later step of the episode is in this rollout."""
        return ld * (self.starts[1:] & self.valid)

    def bootstraps(self, ld: float) -> Tensor:
        """Marks, among the T + 1 observations, those whose value enters a λ-return."""
        needed = self.valid & ~self.terminated & (self.traces(ld) < 1)
        return torch.cat([torch.zeros_like(needed[:1]), needed])


@sendable
class SampledRollout(NamedTuple):
    """With what is known of the policy μ that played it."""

    rollout: Rollout
    behaviour: Tensor
    """For IMPALA log μ(a), [T, N]. For ACER all of μ, [T, N, A]."""
