"""A3C's config."""

from dataclasses import dataclass

from worker.algorithms.parts.policy_options import ActorCriticOptions, GaussianOptions
from worker.algorithms.spec import ANY_ACTIONS, LEARNER_FLAGS, AlgorithmSpec
from worker.common.action_kinds import Actions


@dataclass(kw_only=True)
class A3COptions(GaussianOptions, ActorCriticOptions):
    pass


A3C = AlgorithmSpec(
    "worker.algorithms.a3c.learner:A3C",
    (*ANY_ACTIONS, Actions.AGENTS),
    A3COptions,
    LEARNER_FLAGS | {"ld", "normalize_rewards"},
)
