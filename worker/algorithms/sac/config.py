"""SAC's config."""

from dataclasses import dataclass

from worker.algorithms.parts.policy_options import CriticOptions
from worker.algorithms.parts.replay_options import OffPolicyOptions
from worker.algorithms.spec import LEARNER_FLAGS, AlgorithmSpec
from worker.common.action_kinds import Actions


@dataclass(kw_only=True)
class SACOptions(OffPolicyOptions, CriticOptions):
    pass


SAC = AlgorithmSpec(
    "worker.algorithms.sac.learner:SAC",
    (Actions.BOX,),
    SACOptions,
    LEARNER_FLAGS | {"dim", "normalize_rewards"},
    defaults={"t_max": 1, "num_envs": 2, "max_step": 100_000},
    is_recurrent=False,
)
