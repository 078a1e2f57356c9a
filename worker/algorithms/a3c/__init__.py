"""Asynchronous advantage actor-critic."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from worker.algorithms.parts.options import ACTOR_CRITIC, ASYNCHRONOUS, Gaussian, policy_gradient_defaults
from worker.config.algorithm_spec import ANY_ACTIONS, LEARNER_FLAGS, Actions, AlgorithmSpec

if TYPE_CHECKING:
    from worker.config.settings import Settings
    from worker.envs.task import Task


def _suited_defaults(settings: Settings, task: Task) -> dict[str, Any]:
    return policy_gradient_defaults(settings, task) | ({} if task.has_image else ASYNCHRONOUS)


A3C = AlgorithmSpec(
    "worker.algorithms.a3c.learner:A3C",
    (*ANY_ACTIONS, Actions.AGENTS),
    (*ACTOR_CRITIC, Gaussian),
    LEARNER_FLAGS | {"ld"},
    suited_defaults=_suited_defaults,
)
