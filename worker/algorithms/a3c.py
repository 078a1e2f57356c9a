"""Asynchronous advantage actor-critic (Mnih et al., 2016), with GAE."""

import math

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal

from ps.messages import Progress
from worker.algorithms.base import Learner, Policy, Update
from worker.envs.task import Task
from worker.nets.layers import dense, features, near_zero, unit_norm
from worker.returns import rollout_returns
from worker.rollouts import Rollout
from worker.settings import Settings


class ActorCritic(Policy):
    bounded: Tensor

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        width = math.prod(self.encoder.shape)
        self.actor = dense(width, task.action_size, near_zero)
        self.critic = dense(width, 1, unit_norm)
        if not task.is_discrete:
            self.log_std = nn.Parameter(torch.zeros(task.action_size))
            self.register_buffer("bounded", torch.from_numpy(task.bounded.ravel()), persistent=False)

    def _outputs(self, states: Tensor) -> Tensor:
        """Logits, or the Gaussian's means. A mean far past a bound would have all its samples clipped alike."""
        outputs = self.actor(features(states))
        return outputs if self.task.is_discrete else outputs.tanh().where(self.bounded, outputs)

    def value(self, states: Tensor) -> Tensor:
        return self.critic(features(states)).squeeze(1)

    def distribution(self, states: Tensor) -> Distribution:
        outputs = self._outputs(states)
        if self.task.is_discrete:
            return Categorical(logits=outputs, validate_args=False)
        return Independent(Normal(outputs, self.log_std.exp(), validate_args=False), 1, validate_args=False)

    def sample(self, states: Tensor) -> Tensor:
        outputs = self._outputs(states)
        if self.task.is_discrete:
            # The Gumbel-max trick: much cheaper than building a distribution at every step.
            return (outputs - torch.empty_like(outputs).exponential_().log()).argmax(1)
        return outputs + self.log_std.exp() * torch.randn_like(outputs)

    def greedy(self, states: Tensor) -> Tensor:
        outputs = self._outputs(states)
        return outputs.argmax(1) if self.task.is_discrete else outputs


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
        policy_loss = -(distribution.log_prob(rollout.actions[valid]) * advantages.detach()).sum() / environments
        value_loss = advantages.square().sum() / environments
        entropy = distribution.entropy().sum() / environments
        loss = policy_loss + settings.value_coef * value_loss - settings.entropy_coef * entropy
        metrics: dict[str, Tensor | float] = {
            "loss/policy": policy_loss,
            "loss/value": value_loss,
            "loss/entropy": entropy,
        }
        return Update(loss, len(advantages), metrics)
