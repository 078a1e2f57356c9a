"""ACER's config."""

from dataclasses import dataclass

from worker.algorithms.parts.policy_options import ActorCriticOptions
from worker.algorithms.parts.replay_options import ReplayOptions
from worker.algorithms.spec import LEARNER_FLAGS, AlgorithmSpec
from worker.common.action_kinds import Actions
from worker.common.conversion import NotNegative, Positive
from worker.common.flags import option


@dataclass(kw_only=True)
class ACEROptions(ReplayOptions, ActorCriticOptions):
    truncation: Positive = option(10.0, "Cap on the importance weights.")
    trust_region: NotNegative = option(1.0, "Bound on a step away from the average policy. 0 uses none.")


ACER = AlgorithmSpec(
    "worker.algorithms.acer.learner:ACER",
    (Actions.DISCRETE,),
    ACEROptions,
    LEARNER_FLAGS | {"ld", "normalize_rewards"},
    defaults={"replay_ratio": 4.0, "batch_size": 16, "tau": 0.01},
)
