"""Uniform replay of transitions that span one step or several."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from worker.replay.buffer import ReplayBuffer
from worker.rollouts import Observation, Rollout

COLUMNS = 8


class Transitions(NamedTuple):
    """A batch from replay. Each is [B, …], and a target is `rewards + discounts * value(next_observations)`."""

    observations: Observation
    actions: Tensor
    rewards: Tensor
    """The discounted sum over the transition's steps."""
    discounts: Tensor
    """γ to the power of its duration, or 0 if the episode terminated."""
    next_observations: Observation
    weights: Tensor
    """For each one's loss, to make up for priorities. Without those, all are 1."""
    indices: Tensor
    """In the buffer."""


class TransitionBuffer(ReplayBuffer):
    def __init__(self, capacity: int, gamma: float, n_step: int = 1) -> None:
        """A transition spans `n_step` steps, or fewer at an episode's end."""
        super().__init__(capacity)
        self._gamma, self._n_step = gamma, n_step
        self._waiting: Rollout | None = None
        """The latest steps, whose transitions end in the next rollout."""

    def add_rollout(self, rollout: Rollout) -> None:
        """Pass every rollout of one actor, in order."""
        if self._n_step > 1:
            rollout = Rollout.in_sequence([self._waiting, rollout]) if self._waiting else rollout
            self._waiting = rollout.last(self._n_step - 1)
        time, env = rollout.valid[: max(0, len(rollout.valid) + 1 - self._n_step)].nonzero(as_tuple=True)
        last, rewards, durations = time, rollout.rewards[time, env], rollout.durations[time, env]
        for _ in range(self._n_step - 1):
            continues = rollout.valid[last + 1, env]  # An episode's end is followed by a step that is not valid.
            last = last + continues
            rewards = rewards + continues * self._gamma**durations * rollout.rewards[last, env]
            durations = durations + continues * rollout.durations[last, env]
        before, after = rollout.observations[time, env], rollout.observations[last + 1, env]
        outcome = rollout.actions[time, env], rewards, durations, rollout.terminated[last, env]
        self.add([before.image, before.vector, after.image, after.vector, *outcome])

    def sample(self, count: int, device: torch.device) -> Transitions:
        indices, weights = self._draw(count)
        columns = (column.to(device) for column in self.rows(indices)[:COLUMNS])
        image, vector, next_image, next_vector, actions, rewards, durations, terminated = columns
        before, after = Observation(image, vector), Observation(next_image, next_vector)
        discounts = ~terminated * self._gamma**durations
        return Transitions(before, actions, rewards, discounts, after, weights.to(device), indices)

    def load(self, columns: Sequence[Tensor], oldest: int) -> None:
        super().load(columns[:COLUMNS], oldest)  # A resume may do without the priorities that follow.

    def _draw(self, count: int) -> tuple[Tensor, Tensor]:
        return self.uniform_indices(count), torch.ones(count)
