"""Asynchronous advantage actor-critic (Mnih et al., 2016), with GAE."""

import math

from torch import Tensor

from ps.messages import Progress
from worker.algorithms.base import Learner, Update, weighted_sum
from worker.algorithms.parts.direct import StochasticPolicy
from worker.config.settings import Settings
from worker.envs.task import Task
from worker.nets.layers import dense, features, unit_norm
from worker.returns import rollout_returns
from worker.rollouts import Rollout


class ActorCritic(StochasticPolicy):
    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        self.critic = dense(math.prod(self.encoder.shape), 1, unit_norm)

    def value(self, states: Tensor) -> Tensor:
        return self.critic(features(states)).squeeze(1)


class A3C(Learner[ActorCritic]):
    make_policy = ActorCritic

    def update(self, progress: Progress) -> Update:
        return self.loss(self.actor.rollout(self.settings.t_max, lambda states, _: self.policy.sample(states)))

    def loss(self, rollout: Rollout) -> Update:
        """−log π(a) · advantage + value_coef · (V − return)² − entropy_coef · entropy"""
        settings, valid = self.settings, rollout.valid
        starts, bootstraps = rollout.starts, rollout.bootstraps(settings.ld)
        wanted = starts | bootstraps
        states, _ = self.policy.encoder.unroll(rollout, wanted)
        values = self.policy.value(states)
        returns, _ = rollout_returns(rollout, values.detach()[bootstraps[wanted]], settings.gamma, settings.ld)

        advantages = returns[valid] - values[starts[wanted]]
        distribution = self.policy.distribution(states[starts[wanted]])
        environments = valid.shape[1]
        losses = {
            "policy": -(distribution.log_prob(rollout.actions[valid]) * advantages.detach()).sum() / environments,
            "value": advantages.square().sum() / environments,
            "entropy": distribution.entropy().sum() / environments,
        }
        return weighted_sum(losses, len(advantages), value=settings.value_coef, entropy=-settings.entropy_coef)
