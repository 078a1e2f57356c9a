"""Soft actor-critic."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from worker.algorithms.parts.options import Batches, Buffer, Replay, ReturnScaling, SeparateCritic
from worker.config.algorithm_spec import LEARNER_FLAGS, Actions, AlgorithmSpec

if TYPE_CHECKING:
    from worker.config.settings import Settings
    from worker.envs.task import Task


def _suited_defaults(settings: Settings, task: Task) -> dict[str, Any]:
    defaults = {"num_workers": 2, "dim": 256, "activation": "relu", "bfloat16": True, "normalize_rewards": True}
    if task.has_image:
        return defaults
    return defaults | {"separate_critic": settings.model == "MLP", "h_dim": (256,)}


SAC = AlgorithmSpec(
    "worker.algorithms.sac.learner:SAC",
    (Actions.BOX,),
    (SeparateCritic, ReturnScaling, Batches, Buffer, Replay),
    LEARNER_FLAGS | {"dim"},
    defaults={"t_max": 1, "num_envs": 2},
    suited_defaults=_suited_defaults,
    usual_steps=100_000,
    is_recurrent=False,
)
