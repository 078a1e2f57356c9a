"""VPN's tree search, a whole level at a time."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from worker.algorithms.vpn.passes import FLOATS_PER_PASS, in_passes
from worker.nets.distributions import among


class Expansion(NamedTuple):
    """What each option would do in each state."""

    rewards: Tensor  # [N, A]
    discounts: Tensor  # [N, A]
    values: Tensor  # [N, A], of the next states
    states: Tensor  # [N, A, …]


def plan(
    expand: Callable[[Tensor], Expansion],
    states: Tensor,
    branch: Sequence[int],
    options: int,
    legal: Tensor | None = None,
    floats: int = FLOATS_PER_PASS,
) -> Tensor:
    """Qᵈ(s, o) for d = len(branch), [N, A]. It is −∞ for an option that was pruned before the last level.

        Qᵈ(s, o) = r + γ Vᵈ(s′)
        Vᵈ(s)    = V(s) / d + (d − 1) / d · max over o of Qᵈ⁻¹(s, o)

    Level i keeps the `branch[i]` options with the highest Q¹. A level is expanded in passes of so many
    `floats`, and each pass is searched to the bottom before the next, which bounds the memory.
    Only at the first level is it known which options are `legal`.
    """

    def search(states: Tensor, legal: Tensor | None) -> Tensor:
        rewards, discounts, values, next_states = expand(states)
        rewards = among(rewards, legal)
        one_step = rewards + discounts * values
        depth = len(branch)
        if depth == 1:
            return one_step
        rows = torch.arange(len(states), device=states.device)[:, None]
        kept = one_step.topk(min(branch[0], options)).indices
        children = next_states[rows, kept].flatten(0, 1)
        deeper = plan(expand, children, branch[1:], options, floats=floats).amax(1).view(kept.shape)
        backed_up = (values[rows, kept] + (depth - 1) * deeper) / depth
        planned = rewards[rows, kept] + discounts[rows, kept] * backed_up
        return torch.full_like(one_step, -math.inf).scatter(1, kept, planned)

    return in_passes(search, states, legal, options, floats)
