"""Asynchronous n-step Q-learning (Mnih et al., 2016), with advantage learning (Bellemare et al., 2016)."""

import torch
from torch import Tensor

from worker.algorithms.base import Update, options_of, weighted_sum
from worker.algorithms.parts.action_values import ActionValueLearner
from worker.algorithms.q.config import QOptions
from worker.algorithms.q.networks import GeneralNetwork, PaperNetwork, QNetwork
from worker.envs.task import Task
from worker.nets.distributions import among
from worker.rollouts import Rollout
from worker.settings import Settings


class Q(ActionValueLearner[QNetwork]):
    Options = QOptions
    options: QOptions

    @staticmethod
    def make_policy(task: Task, settings: Settings) -> QNetwork:
        return (GeneralNetwork if options_of(settings).core == "general" else PaperNetwork)(task, settings)

    def loss(self, batch: Rollout) -> Update:
        """error(Q(s, o), return − action_gap · (max Q(s, ·) − Q(s, o)))"""
        policy, targets = self.policy, self.returns(batch)[0][batch.valid]
        states, _ = policy.encoder.unroll(batch, batch.starts)
        if self.options.centre_advantages and len(states):
            values = self._centred_values(states, batch)
        else:
            values = policy.values_of(states, batch.actions[batch.valid])
        if self.options.action_gap and len(states):
            with torch.no_grad():
                best = policy.action_values(states, policy.task.legal(batch.vectors[batch.starts])).amax(1)
                targets -= self.options.action_gap * (best - values)
        losses = {"value": policy.error(values, targets) / batch.valid.shape[1]}
        return weighted_sum(losses, len(values)).with_means(value=values)

    def _centred_values(self, states: Tensor, rollout: Rollout) -> Tensor:
        """Q(s, o), with the gradient of Q(s, o) less the advantage that the ε-greedy policy expects.

        Otherwise the usual action's advantage soaks up the error of the state's value, which all actions share.
        """
        values, legal = self.policy.action_values(states), self.policy.task.legal(rollout.vectors[rollout.starts])
        advantages = values - values.mean(1, keepdim=True)
        by_chance = among(torch.zeros_like(values), legal).softmax(1)
        epsilons = self.epsilons.to(values.device).expand(rollout.valid.shape)[rollout.valid]
        expected = torch.lerp(among(advantages, legal).amax(1), (by_chance * advantages).sum(1), epsilons)
        return values.gather(1, rollout.actions[rollout.valid][:, None])[:, 0] - (expected - expected.detach())
