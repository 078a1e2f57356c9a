"""Actor-critic with experience replay."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from worker.algorithms.parts.options import (
    ACTOR_CRITIC,
    ASYNCHRONOUS,
    Batches,
    Buffer,
    Replay,
    policy_gradient_defaults,
)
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
    return policy_gradient_defaults(settings, task) | ({} if task.has_image else ASYNCHRONOUS | {"replay_ratio": 1.0})


ACER = AlgorithmSpec(
    "worker.algorithms.acer.learner:ACER",
    (Actions.DISCRETE,),
    (*ACTOR_CRITIC, Batches, Buffer, Replay, Corrections),
    LEARNER_FLAGS | {"ld"},
    defaults={"replay_ratio": 4.0, "batch_size": 16, "tau": 0.01},
    suited_defaults=_suited_defaults,
)
