"""VPN's search. A state's own Q-values say which actions to try, and the model then corrects those values."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from torch import Tensor

from worker.algorithms.vpn.planner import WeighedAction
from worker.nets.distributions import EXCLUDED, among

_TIE_BREAK = 1e-4


class Nodes(NamedTuple):
    """Abstract states, with what the network makes of them at first sight."""

    states: Tensor  # [N, …]
    values: Tensor  # [N]
    q_values: Tensor  # [N, A]
    legal: Tensor | None  # [N, A]


class Model(Protocol):
    def expand(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Nodes]:
        """The rewards, discounts and children for `actions` [k, N]. Each has k · N rows, in that order."""


class Plan(NamedTuple):
    """One level of a search."""

    q_values: Tensor  # [N, A], corrected by all the levels from here on
    actions: Tensor  # [k, N], those that were tried
    rewards: Tensor  # [k, N], like the next two
    discounts: Tensor
    next_values: Tensor
    deeper: "Plan | None"

    def weighed_at(self, row: int) -> list[WeighedAction]:
        """With the best first."""
        weighed = []
        for rank, action in enumerate(self.actions[:, row].tolist()):
            if (q_value := float(self.q_values[row, action])) > EXCLUDED:
                predicted = (float(part[rank, row]) for part in (self.rewards, self.discounts, self.next_values))
                reward, discount, next_value = predicted
                deeper = self.deeper.weighed_at(rank * len(self.q_values) + row) if self.deeper else []
                weighed.append(WeighedAction(action, q_value, reward, discount, next_value, deeper))
        return sorted(weighed, key=lambda each: -each.q_value)


def search(model: Model, nodes: Nodes, branch: Sequence[int]) -> Plan:
    """Tries the `branch[0]` legal actions with the highest Q, and goes on from each with the rest of `branch`.

        Qᵈ(s, a) = Q(s, a) + d / (d + 1) · (r + γ Vᵈ⁻¹(s′) − Q(s, a))
        Vᵈ(s)    = V(s) + max Qᵈ(s, ·) − max Q(s, ·)

    So Qᵈ is the mean of the estimates that look 0 to d steps ahead. Where a transition is random, s′ stands for all
    its outcomes. V(s′) allows for seeing the outcome before the next choice, which no deeper level can. That is why
    those levels only correct V, and do not replace it.
    """
    first_sight = among(nodes.q_values, nodes.legal)
    actions = first_sight.topk(min(branch[0], first_sight.shape[1])).indices.T
    rewards, discounts, children = model.expand(nodes.states, actions)
    next_values, deeper = children.values, None
    if len(branch) > 1:
        deeper = search(model, children, branch[1:])
        next_values = next_values + (deeper.q_values.amax(1) - among(children.q_values, children.legal).amax(1))
    rewards, discounts, next_values = (part.view_as(actions) for part in (rewards, discounts, next_values))

    trust = len(branch) / (len(branch) + 1)
    corrections = trust * ((rewards + discounts * next_values).T - nodes.q_values.gather(1, actions.T))
    if nodes.legal is not None:  # Fewer actions may be legal than were tried.
        corrections = corrections.where(nodes.legal.gather(1, actions.T), corrections[:, :1])
    # An action that was not tried stays behind those that were.
    least = corrections.amin(1, keepdim=True) - _TIE_BREAK
    corrections = least.expand_as(first_sight).scatter(1, actions.T, corrections)
    return Plan(among(nodes.q_values + corrections, nodes.legal), actions, rewards, discounts, next_values, deeper)
