"""Asynchronous n-step Q-learning."""

from worker.algorithms.parts.options import ActionValues, ReturnScaling, action_value_defaults
from worker.config.algorithm_spec import LEARNER_FLAGS, Actions, AlgorithmSpec

Q = AlgorithmSpec(
    "worker.algorithms.q.learner:Q",
    (Actions.DISCRETE,),
    (ActionValues, ReturnScaling),
    LEARNER_FLAGS | {"ld", "dim"},
    suited_defaults=action_value_defaults,
)
