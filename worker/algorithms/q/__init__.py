"""Asynchronous n-step Q-learning."""

from worker.algorithms.parts.options import ActionValues
from worker.config.algorithm_spec import LEARNER_FLAGS, Actions, AlgorithmSpec

Q = AlgorithmSpec("worker.algorithms.q.learner:Q", (Actions.DISCRETE,), (ActionValues,), LEARNER_FLAGS | {"ld", "dim"})
