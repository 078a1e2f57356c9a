"""A policy that maps states straight to a distribution over actions."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal

from worker.algorithms.base import Policy
from worker.config.settings import Settings
from worker.envs.task import Task
from worker.nets.layers import dense, features, near_zero
from worker.rollouts import Observation


def sample_logits(logits: Tensor) -> Tensor:
    """The Gumbel-max trick: much cheaper than building a distribution at every step."""
    return (logits - torch.empty_like(logits).exponential_().log()).argmax(1)


class DirectPolicy(Policy):
    """Greedy only, as evolution strategies need it."""

    bounded: Tensor

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        self.actor = dense(math.prod(self.encoder.shape), task.action_size, near_zero)
        if not task.is_discrete:
            self.register_buffer("bounded", torch.from_numpy(task.bounded.ravel()), persistent=False)

    def outputs(self, states: Tensor) -> Tensor:
        """Logits, or the Gaussian's means. A mean far past a bound would have all its samples clipped alike."""
        outputs = self.actor(features(states))
        return outputs if self.task.is_discrete else outputs.tanh().where(self.bounded, outputs)

    def greedy(self, states: Tensor) -> Tensor:
        outputs = self.outputs(states)
        return outputs.argmax(1) if self.task.is_discrete else outputs


class StochasticPolicy(DirectPolicy):
    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        if not task.is_discrete:
            self.log_std = nn.Parameter(torch.full((task.action_size,), math.log(settings.initial_std)))

    def distribution(self, states: Tensor) -> Distribution:
        outputs = self.outputs(states)
        if self.task.is_discrete:
            return Categorical(logits=outputs, validate_args=False)
        return Independent(Normal(outputs, self.log_std.exp(), validate_args=False), 1, validate_args=False)

    def sample(self, states: Tensor) -> Tensor:
        outputs = self.outputs(states)
        if self.task.is_discrete:
            return sample_logits(outputs)
        return outputs + self.log_std.exp() * torch.randn_like(outputs)

    def episode(self, first: Observation) -> Callable[[Observation], Distribution]:
        """Call the result with each observation of a batch of episodes, in order."""
        memory = self.encoder.blank_memory(len(first), first.vector.device)

        def decide(observation: Observation) -> Distribution:
            nonlocal memory
            states, memory = self.encoder(observation, memory)
            return self.distribution(states)

        return decide
