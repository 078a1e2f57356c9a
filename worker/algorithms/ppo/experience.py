"""One round's rollouts, their advantages, and PPO's loss on a minibatch of them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from ps.wire import sendable
from worker.algorithms.parts.actor_critic import ActorCritic
from worker.returns import rollout_returns
from worker.rollouts import Rollout
from worker.training.descent import flat_gradient

CURVES = ("loss/policy", "loss/value", "train/entropy", "train/kl", "train/clip_fraction")
_NUMBERS_AT_ONCE = 2**22

Array = TypeVar("Array", Tensor, np.ndarray)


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
    """Summed over `steps` steps, as are the `totals` of `CURVES`."""

    vector: Tensor
    steps: int
    totals: np.ndarray


@sendable
class Segments(NamedTuple):
    """A rollout, and the recurrent state at the start of each of its segments, [K, N, M]."""

    rollout: Rollout
    memories: Tensor

    @staticmethod
    def in_sequence(rollouts: Sequence[Rollout]) -> "Segments":
        """Each rollout goes on from the last observation of the one before."""
        if len(rollouts) == 1:
            return Segments(rollouts[0], rollouts[0].memory[None])
        memories, images, vectors, *steps = zip(*rollouts, strict=True)
        observations = ([parts[0][:1], *(part[1:] for part in parts)] for parts in (images, vectors))
        columns = (torch.cat(list(parts)) for parts in (*observations, *steps))
        return Segments(Rollout(memories[0], *columns), torch.stack(memories))

    @staticmethod
    def side_by_side(parts: Sequence["Segments"]) -> "Segments":
        if len(parts) == 1:
            return parts[0]
        memories = torch.cat([part.memories for part in parts], 1)
        _, *columns = zip(*(part.rollout for part in parts), strict=True)
        return Segments(Rollout(memories[0], *(torch.cat(column, 1) for column in columns)), memories)

    def to(self, device: torch.device) -> "Segments":
        return Segments(Rollout(*(column.to(device) for column in self.rollout)), self.memories.to(device))


class Experience:
    """Minibatches are drawn from its rows: single steps or, for an LSTM, segments of --t-max steps.

    Rows count through one environment after another, so those of several workers' rollouts simply follow each other.
    """

    def __init__(self, policy: ActorCritic, segments: Segments) -> None:
        self.policy, self.settings = policy, policy.settings
        self.segments = segments
        self.rollout, self._memories = segments
        self._length = self.settings.t_max if policy.encoder.is_recurrent else 1
        self.envs, indices = self.rollout.valid.T.unflatten(1, (-1, self._length)).any(2).nonzero(as_tuple=True)
        self.times = indices * self._length
        self.rows = len(self.times)
        self.old_log_probabilities: Tensor | None = None
        self.returns = self.advantages = torch.zeros(0)

    @torch.no_grad()
    def estimate(self) -> Estimate:
        """GAE from the current critic. The first call must come before the weights change, as it records π_old."""
        policy, rollout, settings = self.policy, self.rollout, self.settings
        value = self._values()
        scaled, bootstraps = policy.with_scaled_rewards(rollout), value[rollout.bootstraps(settings.ld)]
        self.returns, _ = rollout_returns(scaled, bootstraps, settings.gamma, settings.ld)
        self.advantages = self.returns - value[:-1]
        both = self.advantages[rollout.valid].double(), self.returns[rollout.valid].double()
        return Estimate(len(both[0]), *(float(part.pow(power).sum()) for part in both for power in (1, 2)))

    def gradient(self, rows: np.ndarray, standardise: Standardiser) -> Gradient:
        """Of −min(ρ A, clip(ρ) A) + value_coef · (V − return)² − entropy_coef · entropy, with ρ = π / π_old."""
        assert self.old_log_probabilities is not None
        policy, settings = self.policy, self.settings
        batch, index = self._minibatch(torch.from_numpy(rows).to(self.times.device))
        old, returns, advantages = (
            column[index][batch.valid] for column in (self.old_log_probabilities, self.returns, self.advantages)
        )
        advantages = standardise(advantages)
        states, critic_states = policy.unroll(batch, batch.starts)
        distribution = policy.distribution(states, policy.legal_at(batch, batch.starts))
        log_ratios = distribution.log_prob(batch.actions[batch.valid]) - old
        ratios = log_ratios.exp()
        clipped = ratios.clamp(1 - settings.clip_range, 1 + settings.clip_range)

        policy_loss = -torch.min(ratios * advantages, clipped * advantages).sum()
        value_loss = (policy.value(critic_states) - returns).square().sum()
        entropy = distribution.entropy().sum()
        (policy_loss + settings.value_coef * value_loss - settings.entropy_coef * entropy).backward()

        kl = (ratios - 1 - log_ratios).sum()  # An unbiased estimate of KL(π_old ‖ π) that is never negative.
        totals = torch.stack([policy_loss, value_loss, entropy, kl, (ratios != clipped).sum()])
        return Gradient(flat_gradient(policy), len(old), totals.detach().cpu().numpy())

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

    def _minibatch(self, rows: Tensor) -> tuple[Rollout, tuple[Tensor, Tensor]]:
        """The rows as a rollout, and the index of its steps in the whole."""
        starts, envs = self.times[rows], self.envs[rows]
        times = starts + torch.arange(self._length + 1, device=rows.device)[:, None]
        memory = self._memories[starts // self._length if self.policy.encoder.is_recurrent else 0, envs]
        seen, index = self.rollout.observations_at(times, envs), (times[:-1], envs)
        return Rollout(memory, seen.image, seen.vector, *(column[index] for column in self.rollout[3:])), index

    def _slices(self) -> Iterator[Rollout]:
        """A few environments at a time, which bounds the memory that images take."""
        memory, *columns = self.rollout
        width = max(1, _NUMBERS_AT_ONCE // (self.rollout.images[:, 0].numel() + self.rollout.vectors[:, 0].numel()))
        for parts in zip(memory.split(width), *(column.split(width, 1) for column in columns), strict=True):
            yield Rollout(*parts)
