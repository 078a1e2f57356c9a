"""Actor-critic with experience replay."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from worker.algorithms.parts.options import ACTOR_CRITIC, ASYNCHRONOUS, Batches, Buffer, Replay, actor_critic_defaults
from worker.config.algorithm_spec import LEARNER_FLAGS, Actions, AlgorithmSpec, Options
from worker.config.flags import Group
from worker.config.parsers import NOT_NEGATIVE, POSITIVE

if TYPE_CHECKING:
    from worker.config.settings import Settings
    from worker.envs.task import Task

_flag = Group("ACER")


@dataclass(frozen=True)
class Corrections(Options):
    truncation: float = _flag(10.0, POSITIVE, "ACER's cap on importance weights.")
    trust_region: float = _flag(1.0, NOT_NEGATIVE, "ACER's bound on a step away from the average. 0 uses none.")


def _suited_defaults(settings: Settings, task: Task) -> dict[str, Any]:
    defaults = actor_critic_defaults(settings, task) | {"ld": 0.95, "num_envs": 16, "t_max": 16}
    if task.has_image:
        return defaults | {"entropy_coef": 0.001}
    return defaults | ASYNCHRONOUS | {"entropy_coef": 0.0001, "lr": 2e-3, "gamma": 0.995, "replay_ratio": 1.0}


ACER = AlgorithmSpec(
    "worker.algorithms.acer.learner:ACER",
    (Actions.DISCRETE,),
    (*ACTOR_CRITIC, Batches, Buffer, Replay, Corrections),
    LEARNER_FLAGS | {"ld"},
    defaults={"replay_ratio": 4.0, "batch_size": 16, "tau": 0.01},
    suited_defaults=_suited_defaults,
)
