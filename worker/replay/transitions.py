"""Uniform replay of transitions that span one step or several."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from worker.replay.buffer import ReplayBuffer
from worker.rollouts import Observation, Rollout, moved


class Rows(NamedTuple):
    """Transitions as a buffer stores them. Each is [B, …]."""

    images: Tensor
    vectors: Tensor
    next_images: Tensor
    next_vectors: Tensor
    actions: Tensor
    rewards: Tensor
    durations: Tensor
    terminated: Tensor
    successors: Observation | None = None
    """After the first step, for a buffer that keeps them."""

    @property
    def observations(self) -> Observation:
        return Observation(self.images, self.vectors)


COLUMNS = Rows._fields.index("successors")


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
    demonstrated: int = 0
    """How many of the transitions, which are the last ones, come from --demos."""
    successors: Observation | None = None
    """The observations after one step, if the buffer keeps them. A model of the dynamics needs those."""

    @property
    def after_one_step(self) -> Observation:
        """With --n-step above 1, this needs the `successors`."""
        return self.next_observations if self.successors is None else self.successors

    def with_demonstrations(self, shown: "Transitions") -> "Transitions":
        def joined(own: Any, other: Any) -> Any:
            if isinstance(own, Observation):
                return Observation(joined(own.image, other.image), joined(own.vector, other.vector))
            return torch.cat([own, other]) if isinstance(own, Tensor) else own

        return Transitions(*map(joined, self, shown))._replace(demonstrated=len(shown.actions))


class TransitionBuffer(ReplayBuffer):
    def __init__(self, capacity: int, gamma: float, n_step: int = 1, keeps_successors: bool = False) -> None:
        """A transition spans `n_step` steps, or fewer at an episode's end."""
        super().__init__(capacity)
        self._gamma, self._n_step, self._keeps_successors = gamma, n_step, keeps_successors
        self._width = COLUMNS + 2 * keeps_successors
        self._waiting: Rollout | None = None
        """The latest steps, whose transitions end in the next rollout."""

    def add_rollout(self, rollout: Rollout) -> None:
        """Pass every rollout of one actor, in order."""
        if self._n_step > 1:
            rollout = Rollout.in_sequence([self._waiting, rollout]) if self._waiting else rollout
            self._waiting = rollout.last(self._n_step - 1)
        self._add_steps(rollout, max(0, len(rollout.valid) + 1 - self._n_step))

    def add_episode(self, episode: Rollout) -> None:
        """One that no further rollout continues."""
        self._add_steps(episode, len(episode.valid))

    def add_rows(self, rows: Rows) -> None:
        *columns, _ = rows
        if self._keeps_successors:
            assert rows.successors is not None
            columns += [rows.successors.image, rows.successors.vector]
        self.add(cast(list[Tensor], columns))

    def _add_steps(self, rollout: Rollout, count: int) -> None:
        """The transitions that begin in its first `count` steps."""
        (time, env), starts = rollout.valid[:count].nonzero(as_tuple=True), rollout.starts
        last, rewards, durations = time, rollout.rewards[time, env], rollout.durations[time, env]
        for _ in range(self._n_step - 1):
            continues = starts[last + 1, env]  # An episode's end is followed by a step that is not valid.
            last = last + continues
            rewards = rewards + continues * self._gamma**durations * rollout.rewards[last, env]
            durations = durations + continues * rollout.durations[last, env]
        before, after = rollout.observations[time, env], rollout.observations[last + 1, env]
        outcome = rollout.actions[time, env], rewards, durations, rollout.terminated[last, env]
        successors = rollout.observations[time + 1, env] if self._keeps_successors else None
        self.add_rows(Rows(before.image, before.vector, after.image, after.vector, *outcome, successors))

    def sample(self, count: int, device: torch.device) -> Transitions:
        indices, weights = self._draw(count)
        columns = (moved(column, device) for column in self.rows(indices)[: self._width])
        image, vector, next_image, next_vector, actions, rewards, durations, terminated, *rest = columns
        before, after = Observation(image, vector), Observation(next_image, next_vector)
        discounts, successors = ~terminated * self._gamma**durations, Observation(*rest) if rest else None
        return Transitions(before, actions, rewards, discounts, after, moved(weights, device), indices, 0, successors)

    def load(self, columns: Sequence[Tensor], oldest: int) -> None:
        super().load(columns[: self._width], oldest)  # A resume may do without the priorities that follow.

    def _draw(self, count: int) -> tuple[Tensor, Tensor]:
        return self.uniform_indices(count), torch.ones(count)
