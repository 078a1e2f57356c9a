"""Beam search in VPN's model. Its cost grows only linearly with the depth."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from worker.algorithms.vpn.paper.planning import Expansion
from worker.algorithms.vpn.passes import FLOATS_PER_PASS, in_passes
from worker.algorithms.vpn.planner import NEGLIGIBLE_DISCOUNT
from worker.nets.distributions import among


def plan_in_beam(
    expand: Callable[[Tensor], Expansion],
    states: Tensor,
    branch: Sequence[int],
    options: int,
    legal: Tensor | None = None,
    floats: int = FLOATS_PER_PASS,
    *,
    width: int,
) -> Tensor:
    """The estimate of the best line that starts with each option, [N, A], or −∞ if none of them lasted.

    A line's estimate is its discounted rewards and the value of where it leads. At level i, each line offers its
    `branch[i]` best options, and of all those the best `width` go on.
    """

    def search(states: Tensor, legal: Tensor | None) -> Tensor:
        rows, every = (torch.arange(size, device=states.device) for size in (len(states), options))
        rows, states = rows[:, None], states[:, None]
        earned = torch.zeros(len(states), 1, 1, device=states.device)
        discount, first = earned + 1, every.expand(len(states), 1, -1)
        for level, kept in enumerate(branch):
            rewards, discounts, values, states = (
                part.unflatten(0, (len(rows), -1)) for part in expand(states.flatten(0, 1))
            )
            has_ended = discount < NEGLIGIBLE_DISCOUNT
            earned = earned + discount * (rewards if level else among(rewards[:, 0], legal)[:, None])
            discount = discount * discounts
            estimates = earned + discount * values
            # An exported plan has a fixed length.
            if level == len(branch) - 1 or (not torch.compiler.is_compiling() and has_ended.all()):
                break
            best, children = estimates.topk(min(kept, options))
            # Copies of a line that has ended would crowd out the others.
            best = best.masked_fill(has_ended & (every[:kept] > 0), -math.inf).flatten(1)
            best, chosen = best.topk(min(width, best.shape[1]))
            lines = rows, chosen // children.shape[2], children.flatten(1)[rows, chosen]
            earned = earned[lines].masked_fill(best == -math.inf, -math.inf)[..., None]
            discount, first = discount[lines][..., None], first[lines][..., None].expand(-1, -1, options)
            states = states[lines]
        return estimates[..., None].where(first[..., None] == every, -math.inf).amax((1, 2))

    return in_passes(search, states, legal, width * options, floats)
