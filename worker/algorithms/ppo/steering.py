"""What PPO adapts during a run, in place of settings for each task."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ps.wire import sendable
from worker.rollouts import Rollout

_LEAST_FACTOR, _MOST_FACTOR = 0.03, 3.0
_FASTEST_FALL, _FASTEST_RISE, _GAIN = 0.6, 1.25, 0.3
"""In one round. The gain is below 1 because one round's KL is noisy."""
_FIRST_HORIZON = 64
_LEAST_GAMMA = 0.95
"""In a very short episode, a reward at the end must still count nearly in full."""


def next_lr_factor(factor: float, kl: float, target: float) -> float:
    """On the policy's learning rate, after a round that moved the policy by `kl`."""
    change = (target / kl) ** _GAIN if kl > 0 else _FASTEST_RISE
    return min(max(factor * min(max(change, _FASTEST_FALL), _FASTEST_RISE), _LEAST_FACTOR), _MOST_FACTOR)


def factor_of_each_weight(policy: nn.Module, factor: float) -> Tensor:
    """For the flat vector. The critic and a Gaussian's spread are sped up with the actor, but never slowed."""
    factors = []
    for name, weight in policy.named_parameters():
        is_actors = not {"encoder", "actor"}.isdisjoint(name.split("."))
        factors.append(weight.new_full((weight.numel(),), factor if is_actors else max(1.0, factor)))
    return torch.cat(factors)


def scheduled_lambda(final: float, step: int, steps: int) -> float:
    """GAE's horizon, 1 / (1 − λ), falls linearly over the first `steps`.

    A young critic is biased, and would lock in the first thing that pays. Later, a long horizon only adds noise.
    """
    if step >= steps or final >= 1 - 1 / _FIRST_HORIZON:
        return final
    return 1 - 1 / (_FIRST_HORIZON + (1 / (1 - final) - _FIRST_HORIZON) * step / steps)


@sendable
class Endings(NamedTuple):
    """How some episodes have ended, which decides γ."""

    terminations: int = 0
    truncations: int = 0
    duration: float = 0.0
    """Of those episodes together."""

    @classmethod
    def of(cls, rollout: Rollout, steps_before: int, steps_after: int) -> "Endings":
        """The steps are those of the episodes that were under way before it, and that are so after it."""
        durations = rollout.durations[rollout.valid]
        duration = (steps_before + len(durations) - steps_after) * float(durations.sum()) / max(1, len(durations))
        return cls(int(rollout.terminated.sum()), int(rollout.truncated.sum()), duration)

    def plus(self, others: Iterable["Endings"]) -> "Endings":
        return Endings(*map(sum, zip(self, *others, strict=True)))

    def gamma(self, usual: float, endless: float) -> float:
        """Where only a time limit ends episodes, the horizon is their length. Values past that are mostly guesses.

        Where an episode can terminate, a very long horizon makes every risk too dear, and a body stands still.
        """
        if self.terminations or not endless:
            return usual
        return min(endless, max(_LEAST_GAMMA, 1 - self.truncations / self.duration)) if self.duration else endless
