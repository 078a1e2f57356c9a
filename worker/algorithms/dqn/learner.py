"""DQN (Mnih et al., 2015), with double Q-learning (van Hasselt et al., 2016) and advantage learning."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from ps.messages import Follower, Progress
from worker.algorithms.base import Update, options_of, weighted_sum
from worker.algorithms.dqn.config import DQNOptions
from worker.algorithms.dqn.networks import DeepQNetwork
from worker.algorithms.off_policy import OffPolicyLearner
from worker.algorithms.parts.action_values import epsilon_greedy
from worker.nets.distributions import among
from worker.replay import Transitions
from worker.settings import Settings
from worker.training.vectors import WEIGHTS

_LEAST_ERROR_FOR_PRIORITY = 0.1
"""In the unit of scaled rewards. Without a floor, a solved transition's importance weight would dwarf all others."""


class DQN(OffPolicyLearner[DeepQNetwork]):
    make_policy = DeepQNetwork
    Options = DQNOptions
    options: DQNOptions

    @staticmethod
    def target_rule(settings: Settings) -> Follower | None:
        period = options_of(settings).sync
        return Follower(WEIGHTS, period=period) if period else OffPolicyLearner.target_rule(settings)

    def explore(self, states: Tensor, progress: Progress) -> Tensor:
        return epsilon_greedy(self.policy, self.actor, progress, states)

    def loss(self, batch: Transitions) -> Update:
        """The mean of ½ (Q(s, a) − y)², where

        y  = r + γ Q̄(s′, a′) − action_gap · (max Q(s, ·) − Q(s, a))
        a′ = argmax Q(s′, ·), or argmax Q̄(s′, ·) without --double

        Rewards that are not normalised get Huber's loss, as in the paper.
        """
        policy, target, before, after = self.policy, self.target, batch.observations, batch.next_observations
        all_values = policy.action_values(policy.encoder.perceive(before))
        values = all_values.gather(1, batch.actions[:, None])[:, 0]
        with torch.no_grad():
            next_values = target.action_values(target.encoder.perceive(after))
            ranks = policy.action_values(policy.encoder.perceive(after)) if self.options.double else next_values
            next_actions = among(ranks, policy.task.legal(after.vector)).argmax(1, keepdim=True)
            gaps = among(all_values, policy.task.legal(before.vector)).amax(1) - values
            returns = batch.rewards + batch.discounts * next_values.gather(1, next_actions)[:, 0]
            returns -= self.options.action_gap * gaps
        errors = values - returns
        each = errors.square() / 2 if policy.reward_normaliser else huber_loss(values, returns, reduction="none")
        update = weighted_sum({"value": (batch.weights * each).mean()}, 0).with_means(value=values)
        return replace(update, td_errors=errors.detach().abs().clamp(min=_LEAST_ERROR_FOR_PRIORITY))
