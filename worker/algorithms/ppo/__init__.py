"""Proximal policy optimisation."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from worker.algorithms.parts.options import ACTOR_CRITIC, Batches, Gaussian, actor_critic_defaults
from worker.common.errors import InputError
from worker.config.algorithm_spec import ANY_ACTIONS, LEARNER_FLAGS, Actions, AlgorithmSpec, Options
from worker.config.flags import Group
from worker.config.parsers import POSITIVE, count

if TYPE_CHECKING:
    from worker.config.settings import Settings
    from worker.envs.task import Task

_STEPS_PER_ENVIRONMENT = 128
_MOST_OF_FEW_JOINTS, _FEWEST_OF_MANY_SENSORS = 4, 64
_FEW_JOINTS = {"batch_size": 64, "lr": 3e-4, "initial_std": 1.0, "entropy_coef": 0.005, "gamma": 0.995, "ld": 0.98}
"""Noise is cheap here. With it and a long horizon, a policy does not settle for the first thing that pays."""
_MANY_JOINTS = {
    "rollout_steps": 4096,
    "lr": 3e-4,
    "initial_std": 0.6,
    "entropy_coef": 0.002,
    "gamma": 0.995,
    "ld": 0.97,
}
"""With a short horizon, a dive that ends the episode pays as well as walking does."""
_MANY_SENSORS = {"rollout_steps": 2048, "initial_std": 0.3, "entropy_coef": 0.003, "gamma": 0.98, "ld": 0.9}
"""A gait is slow to find here. It takes many rounds, and noise that lasts through them."""
_flag = Group("PPO")


@dataclass(frozen=True)
class Proximal(Options):
    rollout_steps: int = _flag(2048, count(1, 10**9), "Steps that all workers gather between them in each round.")
    update_epochs: int = _flag(10, count(1, 10_000), "Passes over those steps, in minibatches of --batch-size.")
    clip_range: float = _flag(0.2, POSITIVE, "How far from 1 the ratio of new to old probability still gains.")

    @staticmethod
    def check(settings: Settings, task: Task) -> None:
        if (environments := settings.num_workers * settings.num_envs * task.agents) > settings.rollout_steps:
            raise InputError(
                f"--rollout-steps: {settings.rollout_steps:,} is less than one step for each of the workers' "
                f"{environments:,} environments. Raise it, or lower --num-envs."
            )

    @staticmethod
    def working_bytes(settings: Settings, task: Task, weights: int) -> dict[str, int]:
        return {"--rollout-steps": 2 * settings.rollout_steps * task.observation_bytes}


def _suited_defaults(settings: Settings, task: Task) -> dict[str, Any]:
    """The number of environments follows from the batch, so that -w changes only who steps them."""
    defaults = actor_critic_defaults(settings, task)
    if task.has_large_image:
        defaults |= {"lr": 5e-4, "clip_range": 0.1, "bfloat16": True}
    elif not task.actions.numbers:
        defaults |= {"lr": 1e-3}
    else:
        defaults |= _control_defaults(task) | {"update_epochs": 10}
    environments = max(1, settings.rollout_steps // _STEPS_PER_ENVIRONMENT)
    return defaults | {"num_envs": math.ceil(environments / (settings.num_workers * task.agents))}


def _control_defaults(task: Task) -> dict[str, Any]:
    if task.actions.numbers <= _MOST_OF_FEW_JOINTS:
        return _FEW_JOINTS | {"value_coef": 0.5}
    defaults = _MANY_JOINTS | ({} if task.has_image else {"h_dim": (128, 128)})
    if task.vector_size < _FEWEST_OF_MANY_SENSORS:
        return defaults
    # Each of Adam's steps moves the policy further, the more inputs it has.
    return defaults | _MANY_SENSORS | {"lr": float(f"{0.026 / task.vector_size:.2g}")}


PPO = AlgorithmSpec(
    "worker.algorithms.ppo.learner:PPO",
    (*ANY_ACTIONS, Actions.AGENTS),
    (*ACTOR_CRITIC, Gaussian, Batches, Proximal),
    LEARNER_FLAGS - {"update_freq", "shared"} | {"ld"},
    defaults={"ld": 0.95, "t_max": 16, "update_epochs": 4, "max_grad_norm": 0.5, "optimizer_eps": 1e-5},
    suited_defaults=_suited_defaults,
    usual_steps=1_000_000,
    keeps_rollouts=False,
)
