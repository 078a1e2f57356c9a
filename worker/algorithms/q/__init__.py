"""Asynchronous n-step Q-learning."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from worker.algorithms.parts.options import ActionValues, Core, ReturnScaling, action_value_defaults
from worker.config.algorithm_spec import LEARNER_FLAGS, Actions, AlgorithmSpec

if TYPE_CHECKING:
    from worker.config.settings import Settings
    from worker.envs.task import Task

_TABULAR = {"ld": 0.7}
"""Long returns lock in the first route that is found."""


def _suited_defaults(settings: Settings, task: Task) -> dict[str, Any]:
    defaults = action_value_defaults(settings, task)
    if task.is_tabular:
        return defaults | _TABULAR
    # Widened gaps make Q slow to leave a poor policy, so it explores for longer before it settles.
    return defaults if task.has_image else defaults | {"eps": 0.2, "eps_step": 3 * settings.eps_step, "lr": 5e-4}


Q = AlgorithmSpec(
    "worker.algorithms.q.learner:Q",
    (Actions.DISCRETE,),
    (ActionValues, Core, ReturnScaling),
    LEARNER_FLAGS | {"ld", "dim"},
    suited_defaults=_suited_defaults,
    companions={"eps": "eps_spread"},
)
