"""Soft actor-critic."""

from worker.algorithms.parts.options import Batches, Buffer, Replay
from worker.config.algorithm_spec import LEARNER_FLAGS, Actions, AlgorithmSpec

SAC = AlgorithmSpec(
    "worker.algorithms.sac.learner:SAC",
    (Actions.BOX,),
    (Batches, Buffer, Replay),
    LEARNER_FLAGS | {"dim"},
    defaults={"t_max": 1, "num_envs": 2},
    usual_steps=100_000,
    is_recurrent=False,
)
