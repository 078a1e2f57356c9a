"""Asynchronous advantage actor-critic."""

from worker.algorithms.parts.options import EntropyBonus, ValueLoss
from worker.config.algorithm_spec import LEARNER_FLAGS, PLAIN_ACTIONS, AlgorithmSpec

A3C = AlgorithmSpec(
    "worker.algorithms.a3c.learner:A3C", PLAIN_ACTIONS, (ValueLoss, EntropyBonus), LEARNER_FLAGS | {"ld"}
)
