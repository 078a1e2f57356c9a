"""Asynchronous n-step Q-learning."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from worker.algorithms.parts.options import ActionValues, Core, ReturnScaling, action_value_defaults
from worker.config.algorithm_spec import LEARNER_FLAGS, Actions, AlgorithmSpec, Options
from worker.config.flags import Group
from worker.config.parsers import boolean

if TYPE_CHECKING:
    from worker.config.settings import Settings
    from worker.envs.task import Task

_TABULAR = {"ld": 0.7}
"""Long returns lock in the first route that is found."""


@dataclass(frozen=True)
class Centring(Options):
    centre_advantages: bool = Group("Q and VPN")(
        False, boolean, "Q trains advantages relative to what its ε-greedy policy expects."
    )


def _suited_defaults(settings: Settings, task: Task) -> dict[str, Any]:
    defaults = action_value_defaults(settings, task)
    if task.is_tabular:
        return defaults | _TABULAR
    if task.has_image:
        return defaults
    # Widened gaps make Q slow to leave a poor policy, so it explores for longer before it settles.
    defaults |= {"eps": 0.2, "eps_step": 3 * settings.eps_step}
    # Under a mask, the expected advantage varies with what the network does not see, and centring slows learning.
    return defaults | {"centre_advantages": not task.is_masked, "lr": 5e-4, "betas": (0.9, 0.99)}


Q = AlgorithmSpec(
    "worker.algorithms.q.learner:Q",
    (Actions.DISCRETE,),
    (ActionValues, Core, Centring, ReturnScaling),
    LEARNER_FLAGS | {"ld", "dim"},
    suited_defaults=_suited_defaults,
    companions={"eps": "eps_spread"},
)
