"""What every network that plans offers to those who watch it."""

from abc import abstractmethod
from typing import NamedTuple

from torch import Tensor

from worker.algorithms.parts.action_values import ActionValuePolicy
from worker.algorithms.vpn.plan_options import PlanOptions

NEGLIGIBLE_DISCOUNT = 0.02
"""Below it, a line counts as ended."""


class WeighedAction(NamedTuple):
    """An action that a search tried, and what the model predicted of it."""

    action: int
    q_value: float
    """After the search."""
    reward: float
    discount: float
    """γ, times the chance that the episode goes on."""
    next_value: float
    deeper: list["WeighedAction"]

    def in_unit(self, unit: float) -> "WeighedAction":
        scaled = unit * self.q_value, unit * self.reward, self.discount, unit * self.next_value
        return WeighedAction(self.action, *scaled, [each.in_unit(unit) for each in self.deeper])


def best_line(weighed: list[WeighedAction]) -> list[int]:
    return [weighed[0].action, *best_line(weighed[0].deeper)] if weighed else []


class Planner(ActionValuePolicy):
    options: PlanOptions

    @property
    def branch(self) -> tuple[int, ...]:
        return self.options.branch if self.training else self.options.eval_branch or self.options.branch

    @property
    def beam(self) -> int:
        """A plan of one level has no use for a beam."""
        return self.options.beam if len(self.branch) > 1 else 0

    @abstractmethod
    def weighed_actions(self, state: Tensor, legal: Tensor | None) -> list[WeighedAction]:
        """For one encoded state, [1, …], with the best first."""
