"""IMPALA's config."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from worker.algorithms.parts.policy_options import ActorCriticOptions, BatchOptions, GaussianOptions
from worker.algorithms.spec import (
    ANY_ACTIONS,
    LEARNER_FLAGS,
    AlgorithmSpec,
)
from worker.common.action_kinds import Actions
from worker.settings import Settings

if TYPE_CHECKING:
    from worker.envs.task import Task

_COPIES_OF_A_BATCH = 4
"""The learner has its rollouts, joins them, and turns them into a network's inputs."""


@dataclass(kw_only=True)
class IMPALAOptions(BatchOptions, GaussianOptions, ActorCriticOptions):
    def working_bytes(self, settings: Settings, task: Task, weights: int) -> dict[str, int]:
        return {"--batch-size": _COPIES_OF_A_BATCH * self.batch_size * task.observation_bytes}

    def processes(self) -> list[str]:
        return ["learner"]


IMPALA = AlgorithmSpec(
    "worker.algorithms.impala.learner:IMPALA",
    (*ANY_ACTIONS, Actions.AGENTS),
    IMPALAOptions,
    LEARNER_FLAGS - {"update_freq"} | {"ld", "normalize_rewards"},
    defaults={"max_step": 2_000_000},
)
