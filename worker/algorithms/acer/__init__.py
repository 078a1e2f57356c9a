"""Actor-critic with experience replay."""

from dataclasses import dataclass

from worker.algorithms.parts.options import ACTOR_CRITIC, Batches, Buffer, Replay
from worker.config.algorithm_spec import LEARNER_FLAGS, Actions, AlgorithmSpec, Options
from worker.config.flags import Group
from worker.config.parsers import NOT_NEGATIVE, POSITIVE

_flag = Group("ACER")


@dataclass(frozen=True)
class Corrections(Options):
    truncation: float = _flag(10.0, POSITIVE, "ACER's cap on importance weights.")
    trust_region: float = _flag(1.0, NOT_NEGATIVE, "ACER's bound on a step away from the average. 0 uses none.")


ACER = AlgorithmSpec(
    "worker.algorithms.acer.learner:ACER",
    (Actions.DISCRETE,),
    (*ACTOR_CRITIC, Batches, Buffer, Replay, Corrections),
    LEARNER_FLAGS | {"ld"},
    defaults={"replay_ratio": 4.0, "batch_size": 16, "tau": 0.01},
)
