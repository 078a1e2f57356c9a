"""Beam search in the general VPN's model. Q-values choose the lines, so a level takes one model step for each line."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from worker.algorithms.vpn.planner import NEGLIGIBLE_DISCOUNT, WeighedAction
from worker.algorithms.vpn.search import Model, Nodes
from worker.nets.distributions import EXCLUDED, among


def search_in_beam(model: Model, nodes: Nodes, branch: Sequence[int], width: int) -> Tensor:
    """The estimate of the best line that starts with each action, [N, A], or −∞ if none of them lasted.

    A line's estimate is its discounted rewards and the Q-value of its next action. At level i, each line offers its
    `branch[i]` best legal actions, and of all those the best `width` go on.
    """
    q_values = among(nodes.q_values, nodes.legal)
    roots = torch.arange(q_values.shape[0], device=q_values.device)[:, None]
    # Each is [N, lines]. `tips` are the rows of `nodes` that the lines have reached. An ended line's discount is 0.
    tips, first, earned, discount = roots, roots, torch.zeros_like(q_values[:, :1]), torch.ones_like(q_values[:, :1])
    for level, kept in enumerate(branch):
        offers, actions = (each[tips] for each in q_values.topk(min(kept, q_values.shape[1])))
        is_copy = (discount == 0)[..., None] & (torch.arange(offers.shape[2], device=offers.device) > 0)
        estimates = earned[..., None] + discount[..., None] * offers
        estimates = estimates.masked_fill(is_copy | (offers < EXCLUDED / 2), -math.inf).flatten(1)
        estimates, chosen = estimates.topk(min(width, estimates.shape[1]))

        lines, actions, is_empty = chosen // offers.shape[2], actions.flatten(1)[roots, chosen], estimates == -math.inf
        tips, first = tips[roots, lines], first[roots, lines] if level else actions
        earned = earned[roots, lines].masked_fill(is_empty, -math.inf)
        discount = discount[roots, lines].masked_fill(is_empty, 0)
        if not torch.compiler.is_exporting() and not discount.any():
            break
        rewards, discounts, nodes, tips = _advance(model, nodes.states, tips, actions, discount > 0)
        q_values = among(nodes.q_values, nodes.legal)
        earned, discount = earned + discount * rewards[tips], discount * discounts[tips]
        discount = discount.masked_fill(discount < NEGLIGIBLE_DISCOUNT, 0)

    estimates = earned + discount * q_values.amax(1)[tips]
    starts_with = first[..., None] == torch.arange(q_values.shape[1], device=first.device)
    return estimates[..., None].where(starts_with, -math.inf).amax(1)


def _advance(
    model: Model, states: Tensor, tips: Tensor, actions: Tensor, goes_on: Tensor
) -> tuple[Tensor, Tensor, Nodes, Tensor]:
    """The model's steps, and each line's row in them. An exported plan has fixed sizes, so there all lines step."""
    goes_on = goes_on.flatten() | torch.compiler.is_exporting()
    wanted = slice(None) if torch.compiler.is_exporting() else goes_on
    steps = model.expand(states[tips.flatten()[wanted]], actions.flatten()[wanted][None])
    return *steps, (goes_on.cumsum(0) - 1).clamp(min=0).view_as(tips)


def weighed_in_beam(model: Model, root: Nodes, branch: Sequence[int], width: int) -> list[WeighedAction]:
    """The actions whose lines lasted, with the best first. Only that one is followed further."""
    estimates, order = search_in_beam(model, root, branch, width)[0].sort(descending=True)
    actions = order[estimates > -math.inf]
    if not len(actions):
        return []
    rewards, discounts, children = model.expand(root.states, actions[:, None])
    deeper: list[WeighedAction] = []
    if len(branch) > 1 and discounts[0] >= NEGLIGIBLE_DISCOUNT:
        best = Nodes._make(None if part is None else part[:1] for part in children)
        deeper = weighed_in_beam(model, best, branch[1:], width)
    columns = (each.tolist() for each in (actions, estimates[: len(actions)], rewards, discounts, children.values))
    best_action, *others = (WeighedAction._make((*row, [])) for row in zip(*columns, strict=True))
    return [best_action._replace(deeper=deeper), *others]
