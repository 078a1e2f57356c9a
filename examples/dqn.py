"""An off-policy algorithm, Double DQN: launch -e CartPole-v1 -a dqn:DoubleDQN --n-step 3 --priority-exponent 0.6"""

import torch
from torch import Tensor, nn

from ps.messages import Progress
from worker.algorithms import OffPolicyLearner
from worker.algorithms.base import Policy, Update
from worker.envs.task import Task
from worker.replay import Transitions
from worker.rollouts import Observation
from worker.settings import Settings


class ActionValues(Policy):
    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        self.head = nn.Linear(self.encoder.shape[0], task.action_size)

    def greedy(self, states: Tensor) -> Tensor:
        return self.head(states).argmax(1)

    def values(self, observations: Observation, actions: Tensor) -> Tensor:
        return self.head(self.encoder.perceive(observations)).gather(1, actions[:, None])[:, 0]


class DoubleDQN(OffPolicyLearner[ActionValues]):
    make_policy = ActionValues

    def explore(self, states: Tensor, progress: Progress) -> Tensor:
        return self.policy.greedy(states).cpu().where(torch.rand(len(states)) > 0.1, self.actor.random_actions())

    def loss(self, batch: Transitions) -> Update:
        with torch.no_grad():
            best = self.policy.greedy(self.policy.encoder.perceive(batch.next_observations))
            targets = batch.rewards + batch.discounts * self.target.values(batch.next_observations, best)
        errors = self.policy.values(batch.observations, batch.actions) - targets
        loss = (batch.weights * errors.square()).mean()
        return Update(loss, 0, {"loss/value": loss}, td_errors=errors)
