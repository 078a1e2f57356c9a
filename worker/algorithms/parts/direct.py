"""A policy that maps states straight to a distribution over actions."""

import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal

from worker.actor import Actor
from worker.algorithms.base import Policy
from worker.config.settings import Settings
from worker.envs.task import Task
from worker.nets.dense import DenseNetwork, is_dense
from worker.nets.layers import dense, features, near_zero
from worker.rollouts import Observation, Rollout


def gumbel(like: Tensor) -> Tensor:
    return -torch.empty_like(like).exponential_().log()


def sample_logits(logits: Tensor) -> Tensor:
    """The Gumbel-max trick: much cheaper than building a distribution at every step."""
    return (logits + gumbel(logits)).argmax(1)


class DirectPolicy(Policy):
    """Greedy only, as evolution strategies need it."""

    squashes_means: ClassVar[bool] = True
    """A mean far past a bound would have all its samples clipped alike."""
    bounded: Tensor

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        self.actor = dense(math.prod(self.encoder.shape), task.action_size, near_zero)
        if not task.is_discrete:
            self.register_buffer("bounded", torch.from_numpy(task.bounded.ravel()), persistent=False)

    def outputs(self, states: Tensor) -> Tensor:
        """Logits, or the Gaussian's means."""
        outputs = self.actor(features(states))
        if self.task.is_discrete or not self.squashes_means:
            return outputs
        return outputs.tanh().where(self.bounded, outputs)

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

    def rollout(self, actor: Actor, length: int) -> Rollout:
        """With sampled actions."""
        if not is_dense(self.settings, self.actor):
            return actor.rollout(length, lambda states, _: self.sample(states))
        network = DenseNetwork(self.encoder, self.actor, self.settings.activation)
        normalise, is_discrete = self.encoder.array_normaliser(), self.task.is_discrete
        shape = length, actor.envs.count, self.task.action_size
        noise = gumbel(torch.empty(shape)) if is_discrete else self.log_std.detach().exp() * torch.randn(shape)
        noises = iter(noise.numpy())
        is_squashed = not is_discrete and self.bounded.numpy() & self.squashes_means

        @np.errstate(all="ignore")  # Weights that have blown up get a message of their own.
        def act() -> np.ndarray:
            outputs = network.forward(normalise(*actor.envs.observation))
            if is_discrete:
                return (outputs + next(noises)).argmax(1)
            return np.tanh(outputs, outputs, where=is_squashed) + next(noises)

        return actor.rollout_by(length, act)

    @torch.no_grad()
    def rollout_and_states(self, actor: Actor, length: int) -> tuple[Rollout, Tensor]:
        """Also the state that each action was drawn from, [T · N, …]."""
        if is_dense(self.settings, self.actor):
            rollout = self.rollout(actor, length)
            return rollout, self.encoder.perceive(rollout.observations[:-1].map(lambda part: part.flatten(0, 1)))
        seen = []

        def choose(states: Tensor, _: Tensor) -> Tensor:
            seen.append(states)
            return self.sample(states)

        return actor.rollout(length, choose), torch.cat(seen)

    def episode(self, first: Observation) -> Callable[[Observation], Distribution]:
        """Call the result with each observation of a batch of episodes, in order."""
        memory = self.encoder.blank_memory(len(first), first.vector.device)

        def decide(observation: Observation) -> Distribution:
            nonlocal memory
            states, memory = self.encoder(observation, memory)
            return self.distribution(states)

        return decide
