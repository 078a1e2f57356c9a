"""An algorithm, Expected SARSA with a softmax policy: launch -e CartPole-v1 -a sarsa:Sarsa -w 2"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ps.messages import Progress
from worker.algorithms.base import Learner, Policy, Update
from worker.envs.task import Task
from worker.returns import rollout_returns
from worker.settings import Settings


class Values(Policy):
    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        self.head = nn.Linear(self.encoder.shape[0], task.action_size)

    def greedy(self, states: Tensor) -> Tensor:
        return self.head(states).argmax(1)


class Sarsa(Learner[Values]):
    make_policy = Values

    @dataclass
    class Options:
        temperature: float = 1.0

    def probabilities(self, values: Tensor) -> Tensor:
        return (values / self.options.temperature).softmax(1)

    def update(self, progress: Progress) -> Update:
        encoder, head, settings = self.policy.encoder, self.policy.head, self.settings
        rollout = self.actor.rollout(
            settings.t_max, lambda states, _: self.probabilities(head(states)).multinomial(1)[:, 0]
        )
        with torch.no_grad():
            later = head(encoder.unroll(rollout, rollout.bootstraps(settings.ld))[0])
            expected = (self.probabilities(later) * later).sum(1)
            returns, _ = rollout_returns(rollout, expected, settings.gamma, settings.ld)
        values = head(encoder.unroll(rollout, rollout.starts)[0]).gather(1, rollout.actions[rollout.valid][:, None])
        loss = (values[:, 0] - returns[rollout.valid]).square().sum() / settings.num_envs
        return Update(loss, steps=len(values), metrics={"loss/value": loss})
