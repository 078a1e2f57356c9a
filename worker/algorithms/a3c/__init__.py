"""Asynchronous advantage actor-critic."""

from worker.algorithms.parts.options import ACTOR_CRITIC, Gaussian
from worker.config.algorithm_spec import LEARNER_FLAGS, PLAIN_ACTIONS, AlgorithmSpec

A3C = AlgorithmSpec(
    "worker.algorithms.a3c.learner:A3C", PLAIN_ACTIONS, (*ACTOR_CRITIC, Gaussian), LEARNER_FLAGS | {"ld"}
)
