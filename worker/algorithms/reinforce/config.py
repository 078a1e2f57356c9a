"""REINFORCE's config."""

from dataclasses import dataclass
from typing import Annotated

from worker.algorithms.parts.policy_options import BatchOptions, GaussianOptions
from worker.algorithms.spec import ANY_ACTIONS, OPTIMISER_FLAGS, AlgorithmSpec
from worker.common.action_kinds import Actions
from worker.common.conversion import PositiveCount, between
from worker.common.flags import option


@dataclass(kw_only=True)
class REINFORCEOptions(GaussianOptions, BatchOptions):
    baseline_freq: PositiveCount = option(50, "Updates between tests of the policy against its baseline.")
    baseline_episodes: Annotated[int, between(2, 10**6)] = option(2048, "Instances that both play in such a test.")


REINFORCE = AlgorithmSpec(
    "worker.algorithms.reinforce.learner:REINFORCE",
    (*ANY_ACTIONS, Actions.ROUTES),
    REINFORCEOptions,
    OPTIMISER_FLAGS | {"dim"},
    defaults={"optimizer": "adamw", "lr_schedule": "step", "num_envs": 128, "max_step": 20_000_000},
    models=("ATTENTION",),
    keeps_rollouts=False,
)
