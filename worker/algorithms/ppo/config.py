"""PPO's config."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from worker.algorithms.parts.policy_options import ActorCriticOptions, BatchOptions, GaussianOptions
from worker.algorithms.spec import (
    ANY_ACTIONS,
    LEARNER_FLAGS,
    AlgorithmSpec,
)
from worker.common.action_kinds import Actions
from worker.common.conversion import Count, Fraction, NotNegative, Positive, between
from worker.common.errors import InputError
from worker.common.flags import option
from worker.settings import Settings

if TYPE_CHECKING:
    from worker.envs.task import Task

_COPIES_OF_A_ROLLOUT = 2


@dataclass(kw_only=True)
class PPOOptions(BatchOptions, GaussianOptions, ActorCriticOptions):
    rollout_steps: Annotated[int, between(1, 10**9)] = option(
        2048, "Steps that all workers gather between them in each round."
    )
    update_epochs: Annotated[int, between(1, 10_000)] = option(
        4, "Passes over those steps, in minibatches of --batch-size."
    )
    clip_range: Positive = option(0.2, "How far from 1 the ratio of new to old probability still gains.")
    target_kl: NotNegative = option(
        0.0, "Steer the policy's learning rate, so that a round moves it by this KL. 0 leaves the rate alone."
    )
    endless_gamma: Fraction = option(0.0, "The largest γ, in place of --gamma, until an episode terminates. 0 is off.")
    ld_step: Count = option(0, "Global steps over which λ falls from 0.984 to -ld.")

    def check(self, settings: Settings, task: Task) -> None:
        super().check(settings, task)
        if (environments := settings.num_workers * settings.num_envs * task.movers) > self.rollout_steps:
            raise InputError(
                f"--rollout-steps: {self.rollout_steps:,} is less than one step for each of the workers' "
                f"{environments:,} environments. Raise it, or lower --num-envs."
            )

    def working_bytes(self, settings: Settings, task: Task, weights: int) -> dict[str, int]:
        observations = self.rollout_steps * task.agents // task.movers
        return {
            "--rollout-steps": _COPIES_OF_A_ROLLOUT * observations * task.observation_bytes,
            "--opponent-pool": 4 * weights * settings.opponent_pool if settings.two_sided else 0,
        }


PPO = AlgorithmSpec(
    "worker.algorithms.ppo.learner:PPO",
    (*ANY_ACTIONS, Actions.AGENTS, Actions.TURNS),
    PPOOptions,
    LEARNER_FLAGS - {"update_freq", "shared"} | {"ld", "normalize_rewards", "opponent_pool"},
    defaults={"ld": 0.95, "t_max": 16, "max_grad_norm": 0.5, "optimizer_eps": 1e-5, "max_step": 1_000_000},
    keeps_rollouts=False,
)
