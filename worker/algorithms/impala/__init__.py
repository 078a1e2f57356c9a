"""Importance-weighted actor-learner architecture."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from worker.algorithms.parts.options import ACTOR_CRITIC, Batches, Gaussian, policy_gradient_defaults
from worker.config.algorithm_spec import ANY_ACTIONS, LEARNER_FLAGS, Actions, AlgorithmSpec, Options

if TYPE_CHECKING:
    from worker.config.settings import Settings
    from worker.envs.task import Task

_COPIES_OF_A_BATCH = 4
"""The learner has its rollouts, joins them, and turns them into a network's inputs."""


def rollouts_per_update(settings: Settings) -> int:
    """--batch-size, rounded up to whole rollouts. The number of workers has no part in it."""
    return math.ceil(settings.batch_size / (settings.num_envs * settings.t_max))


@dataclass(frozen=True)
class WholeRollouts(Options):
    """It adds no flag, only what --batch-size costs the learner."""

    @staticmethod
    def working_bytes(settings: Settings, task: Task, weights: int) -> dict[str, int]:
        return {"--batch-size": _COPIES_OF_A_BATCH * settings.batch_size * task.observation_bytes}


IMPALA = AlgorithmSpec(
    "worker.algorithms.impala.learner:IMPALA",
    (*ANY_ACTIONS, Actions.AGENTS),
    (*ACTOR_CRITIC, Gaussian, Batches, WholeRollouts),
    LEARNER_FLAGS - {"update_freq"} | {"ld"},
    defaults={"ld": 0.95, "num_envs": 16, "t_max": 16},
    suited_defaults=policy_gradient_defaults,
    usual_steps=2_000_000,
    has_learner=True,
)
