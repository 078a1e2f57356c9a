"""Asynchronous n-step Q-learning (Mnih et al., 2016), with VPN's transition and value modules as its network."""

from torch import Tensor

from worker.algorithms.base import Update, weighted_sum
from worker.algorithms.parts.action_values import ActionValueLearner, ActionValuePolicy, huber
from worker.config.settings import Settings
from worker.envs.task import Task
from worker.nets.distributions import among
from worker.nets.layers import Head
from worker.nets.model import Transition
from worker.rollouts import Rollout


class QNetwork(ActionValuePolicy):
    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        self.transition = Transition(self.encoder.shape, task.action_size, settings.kernels)
        self.value = Head(self.encoder.shape, settings.dim)

    def action_values(self, states: Tensor, legal: Tensor | None = None) -> Tensor:
        return among(self.value(self.transition(states)).view(self.task.action_size, -1).T, legal)


class Q(ActionValueLearner[QNetwork]):
    make_policy = QNetwork

    def loss(self, rollout: Rollout) -> Update:
        """Huber(Q(s, o) − return)"""
        returns, _ = self.returns(rollout)
        states, _ = self.policy.encoder.unroll(rollout, rollout.starts)
        values = self.policy.value(self.policy.transition(states, rollout.actions[rollout.valid]))
        losses = {"value": huber(values, returns[rollout.valid]) / rollout.valid.shape[1]}
        return weighted_sum(losses, len(values)).with_means(value=values)
