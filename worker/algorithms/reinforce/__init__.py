"""REINFORCE with a greedy rollout baseline."""

from dataclasses import dataclass

from worker.algorithms.parts.options import Batches, Gaussian
from worker.config.algorithm_spec import ANY_ACTIONS, OPTIMISER_FLAGS, Actions, AlgorithmSpec, Options
from worker.config.flags import Group
from worker.config.parsers import count

_flag = Group("REINFORCE")


@dataclass(frozen=True)
class RolloutBaseline(Options):
    baseline_freq: int = _flag(50, count(1), "Updates between contests of the policy and its baseline.")
    baseline_episodes: int = _flag(2048, count(2, 10**6), "Instances that both play in a contest.")


REINFORCE = AlgorithmSpec(
    "worker.algorithms.reinforce.learner:REINFORCE",
    (*ANY_ACTIONS, Actions.ROUTES),
    (Batches, Gaussian, RolloutBaseline),
    OPTIMISER_FLAGS | {"dim"},
    defaults={"optimizer": "adamw", "lr_schedule": "step", "num_envs": 128},
    usual_steps=20_000_000,
    models=("ATTENTION",),
    keeps_rollouts=False,
)
