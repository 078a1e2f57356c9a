"""Asynchronous advantage actor-critic."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from worker.algorithms.parts.options import ACTOR_CRITIC, ASYNCHRONOUS, Gaussian, actor_critic_defaults
from worker.config.algorithm_spec import LEARNER_FLAGS, PLAIN_ACTIONS, AlgorithmSpec

if TYPE_CHECKING:
    from worker.config.settings import Settings
    from worker.envs.task import Task


def _suited_defaults(settings: Settings, task: Task) -> dict[str, Any]:
    """Scaled advantages are small, and the usual entropy bonus would drown them."""
    defaults = actor_critic_defaults(settings, task) | {"ld": 0.95, "num_envs": 16, "t_max": 16}
    if task.has_image:
        return defaults | {"entropy_coef": 0.001}
    defaults |= ASYNCHRONOUS | {"entropy_coef": 0.0001}
    return defaults | ({"lr": 2e-3, "gamma": 0.995} if task.is_discrete else {})


A3C = AlgorithmSpec(
    "worker.algorithms.a3c.learner:A3C",
    PLAIN_ACTIONS,
    (*ACTOR_CRITIC, Gaussian),
    LEARNER_FLAGS | {"ld"},
    suited_defaults=_suited_defaults,
)
