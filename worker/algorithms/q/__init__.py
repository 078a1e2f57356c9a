"""Asynchronous n-step Q-learning."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from worker.algorithms.parts.options import ActionValues, Core, ReturnScaling, action_value_defaults
from worker.config.algorithm_spec import LEARNER_FLAGS, Actions, AlgorithmSpec, Options
from worker.config.flags import Group
from worker.config.parsers import BELOW_ONE

if TYPE_CHECKING:
    from worker.config.settings import Settings
    from worker.envs.task import Task

_TABULAR = {"ld": 0.7}
"""Widened gaps and long returns lock in the first route that is found."""


@dataclass(frozen=True)
class AdvantageLearning(Options):
    action_gap: float = Group("Q and VPN")(
        0.0, BELOW_ONE, "Q lowers an action's target by this share of its gap to the best, which widens the gaps."
    )


def _suited_defaults(settings: Settings, task: Task) -> dict[str, Any]:
    return action_value_defaults(settings, task) | (_TABULAR if task.is_tabular else {"action_gap": 0.9})


Q = AlgorithmSpec(
    "worker.algorithms.q.learner:Q",
    (Actions.DISCRETE,),
    (ActionValues, Core, AdvantageLearning, ReturnScaling),
    LEARNER_FLAGS | {"ld", "dim"},
    suited_defaults=_suited_defaults,
    companions={"eps": "eps_spread"},
)
