"""One round's rollouts, their advantages, and the minibatches that are drawn from them."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ps.messages import Metrics
from ps.wire import sendable
from worker.algorithms.base import Update
from worker.algorithms.parts.actor_critic import ActorCritic
from worker.algorithms.rounds import summed_gradient
from worker.returns import lambda_returns
from worker.rollouts import Array, Observation, Rollout, moved

_NUMBERS_AT_ONCE = 2**22


class Minibatch(NamedTuple):
    """Steps for PPO's loss. Each is [B, …]."""

    observations: Observation
    actions: Tensor
    old_log_probabilities: Tensor
    """Of those actions, under the policy that took them."""
    advantages: Tensor
    """Standardised over all workers' steps."""
    returns: Tensor
    segments: Rollout | None
    """For an encoder with a memory: the stretches whose valid steps these are."""


@sendable
class Estimate(NamedTuple):
    """Sums over steps, so that those of several workers add up."""

    steps: float
    advantages: float
    advantage_squares: float
    returns: float
    return_squares: float

    @property
    def mean(self) -> float:
        return self.advantages / max(1, self.steps)

    @property
    def variance(self) -> float:
        return max(0.0, self.advantage_squares / max(1, self.steps) - self.mean**2)

    @property
    def explained_variance(self) -> float:
        """1 − Var(return − V) / Var(return), where return − V is the advantage. 0 if all returns are equal."""
        variance = (self.return_squares - self.returns**2 / max(1, self.steps)) / max(1, self.steps)
        return 1 - self.variance / variance if variance > 1e-12 else 0.0


@sendable
class Standardiser(NamedTuple):
    """Of advantages, the same on all workers."""

    mean: float
    std: float

    def __call__(self, advantages: Array) -> Array:
        return (advantages - self.mean) / (self.std or 1.0)


@sendable
class Gradient(NamedTuple):
    vector: Tensor
    """Summed over the steps."""
    steps: int
    metrics: Metrics


@sendable
class Segments(NamedTuple):
    """A rollout, and the recurrent state at the start of each of its segments, [K, N, M]."""

    rollout: Rollout
    memories: Tensor

    @staticmethod
    def in_sequence(rollouts: Sequence[Rollout]) -> "Segments":
        return Segments(Rollout.in_sequence(rollouts), torch.stack([rollout.memory for rollout in rollouts]))

    @staticmethod
    def side_by_side(parts: Sequence["Segments"]) -> "Segments":
        rollouts, memories = zip(*parts, strict=True)
        return Segments(Rollout.side_by_side(rollouts), torch.cat(memories, 1))

    def to(self, device: torch.device) -> "Segments":
        return Segments(self.rollout.to(device), self.memories.to(device))


class Experience:
    """Minibatches are drawn from its rows: single steps or, with a memory, segments of --t-max steps.

    Rows count through one environment after another, so those of several workers' rollouts simply follow each other.
    """

    def __init__(self, policy: ActorCritic, loss: Callable[[Minibatch], Update], segments: Segments) -> None:
        self.policy, self.settings, self._loss = policy, policy.settings, loss
        self._weights = list(policy.parameters())
        self.segments, self.gamma, self.ld = segments, self.settings.gamma, self.settings.ld
        self.rollout, self._memories = segments
        self._length = self.settings.t_max if policy.encoder.is_recurrent else 1
        self.envs, indices = self.rollout.valid.T.unflatten(1, (-1, self._length)).any(2).nonzero(as_tuple=True)
        self.times = indices * self._length
        self.rows = len(self.times)
        self.places = self.times * self.rollout.valid.shape[1] + self.envs
        """Where each row starts among the rollout's steps, [T · N]."""
        self.old_log_probabilities: Tensor | None = None
        self.columns = torch.zeros(0)
        """[3, T · N]: log π_old, the advantages and the returns."""

    @torch.no_grad()
    @np.errstate(all="ignore")  # Weights that have blown up get a message of their own.
    def estimate(self) -> Estimate:
        """GAE from the current critic. The first call must come before the weights change, as it records π_old.

        It is in NumPy, since torch takes longer to dispatch these small operations than to make them.
        """
        values, (rewards, discounts, traces, is_needed, valid) = self._values().cpu().numpy(), self._same_in_each_epoch
        returns, _ = lambda_returns(rewards, discounts, traces, np.where(is_needed, values[1:], 0))
        assert self.old_log_probabilities is not None
        columns = np.stack([self.old_log_probabilities.cpu().numpy(), returns - values[:-1], returns]).reshape(3, -1)
        self.columns = moved(torch.from_numpy(columns), self.times.device)
        both = columns[1:].take(valid, 1).astype(float)
        return Estimate(len(valid), *np.stack([both.sum(1), np.square(both).sum(1)], 1).ravel().tolist())

    @cached_property
    def _same_in_each_epoch(self) -> list[np.ndarray]:
        """As `rollout_returns` finds them, and the places of the valid steps."""
        rollout = self.policy.with_scaled_rewards(self.rollout)
        discounts, valid = self.gamma**rollout.durations, rollout.valid.flatten().nonzero()[:, 0]
        parts = rollout.rewards, discounts, rollout.traces(self.ld), rollout.bootstraps(self.ld)[1:], valid
        return [part.cpu().numpy() for part in parts]

    def gradient(self, rows: np.ndarray, standardise: Standardiser) -> Gradient:
        batch = self._minibatch(moved(torch.from_numpy(rows), self.times.device), standardise)
        vector, metrics = summed_gradient(self._loss(batch), self._weights, len(batch.actions))
        return Gradient(vector, len(batch.actions), metrics)

    def _values(self) -> Tensor:
        """[T + 1, N]. The first pass through the networks also gives π_old."""
        policy = self.policy
        values, log_probabilities = [], []
        for part in self._slices():
            everything = torch.ones_like(part.starts)
            states, critic_states = policy.unroll(part, everything)
            values.append(policy.value(critic_states).view(everything.shape))
            if self.old_log_probabilities is None:
                distribution = policy.distribution(states[: part.valid.numel()], policy.legal_at(part))
                log_probabilities.append(distribution.log_prob(part.actions.flatten(0, 1)).view(part.valid.shape))
        if log_probabilities:
            self.old_log_probabilities = torch.cat(log_probabilities, 1)
        return torch.cat(values, 1)

    def _minibatch(self, rows: Tensor, standardise: Standardiser) -> Minibatch:
        places, segments = self._segments(rows) if self.policy.encoder.is_recurrent else (self.places[rows], None)

        def of_steps(column: Tensor) -> Tensor:
            return column.flatten(0, 1).index_select(0, places)

        old, advantages, returns = self.columns.index_select(1, places)
        observations, actions = self.rollout.observations.map(of_steps), of_steps(self.rollout.actions)
        return Minibatch(observations, actions, old, standardise(advantages), returns, segments)

    def _segments(self, rows: Tensor) -> tuple[Tensor, Rollout]:
        """The places of the rows' valid steps, and the rows as a rollout."""
        starts, envs = self.times[rows], self.envs[rows]
        times = starts + torch.arange(self._length + 1, device=rows.device)[:, None]
        seen, steps = (
            self.rollout.observations_at(times, envs),
            (column[times[:-1], envs] for column in self.rollout[3:]),
        )
        segments = Rollout(self._memories[starts // self._length, envs], seen.image, seen.vector, *steps)
        return (times[:-1] * self.rollout.valid.shape[1] + envs)[segments.valid], segments

    def _slices(self) -> Iterator[Rollout]:
        """A few environments at a time, which bounds the memory that images take."""
        memory, *columns = self.rollout
        width = max(1, _NUMBERS_AT_ONCE // (self.rollout.images[:, 0].numel() + self.rollout.vectors[:, 0].numel()))
        for parts in zip(memory.split(width), *(column.split(width, 1) for column in columns), strict=True):
            yield Rollout(*parts)
