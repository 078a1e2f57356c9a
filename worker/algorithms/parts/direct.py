"""A policy that maps states straight to a distribution over actions."""

import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from worker.actor import Actor
from worker.algorithms.base import Policy, options_of
from worker.envs.task import Task
from worker.nets import distributions
from worker.nets.distributions import among
from worker.nets.layers import dense, features, near_zero
from worker.rollouts import Observation, Rollout
from worker.settings import Settings


class DirectPolicy(Policy):
    """Greedy only, as evolution strategies need it."""

    squashes_means: ClassVar[bool] = True
    """A mean far past a bound would have all its samples clipped alike."""
    squashed: Tensor

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        self.actor = dense(math.prod(self.encoder.shape), task.action_size, near_zero)
        self.actor.bias.data[sum(task.actions.choices) :] = torch.from_numpy(task.actions.nearest_to_zero)
        squashed = np.pad(task.actions.bounded & self.squashes_means, (sum(task.actions.choices), 0))
        self._squashes = bool(squashed.any())
        self.register_buffer("squashed", torch.from_numpy(squashed), persistent=False)

    def outputs(self, states: Tensor, legal: Tensor | None = None) -> Tensor:
        """The logits of all options, then the Gaussian's means."""
        outputs = self.actor(features(states))
        return among(outputs.tanh().where(self.squashed, outputs) if self._squashes else outputs, legal)

    def greedy(self, states: Tensor) -> Tensor:
        return self.greedy_among(states, None)

    def greedy_among(self, states: Tensor, legal: Tensor | None) -> Tensor:
        return distributions.likeliest(self.task.actions, self.outputs(states, legal))


class StochasticPolicy(DirectPolicy):
    quick_sampler: Callable[["StochasticPolicy", Actor, int], Callable[[], np.ndarray]] | None = None
    """A faster way to draw a rollout's actions, where `worker.accelerated` has one for this network."""

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        numbers = task.actions.numbers
        first = torch.full((numbers,), math.log(options_of(settings).initial_std) if numbers else 0.0)
        self.log_std = nn.Parameter(first) if numbers else None

    def distribution(self, states: Tensor, legal: Tensor | None = None) -> Distribution:
        return self.distribution_of(self.outputs(states, legal))

    def distribution_of(self, outputs: Tensor) -> Distribution:
        """Acting, learning and evaluation all follow it."""
        return distributions.distribution(self.task.actions, outputs, self.log_std)

    def distribution_at(self, observation: Observation, states: Tensor) -> Distribution:
        return self.distribution(states, self.task.legal(observation.vector))

    def sample_among(self, states: Tensor, legal: Tensor | None) -> Tensor:
        return distributions.sample_of(self.distribution(states, legal))

    def greedy_among(self, states: Tensor, legal: Tensor | None) -> Tensor:
        return self.distribution(states, legal).mode

    def rollout(self, actor: Actor, length: int) -> Rollout:
        """With sampled actions."""
        if self.quick_sampler:
            return actor.rollout_by(length, self.quick_sampler(self, actor, length), at_own_pace=True)
        return actor.rollout(length, lambda states, _: self.sample_among(states, actor.legal), at_own_pace=True)

    @torch.no_grad()
    def rollout_and_states(self, actor: Actor, length: int) -> tuple[Rollout, Tensor]:
        """Also the state that each action was drawn from, [T · N, …]."""
        if self.quick_sampler or actor.can_vary_pace:
            rollout = self.rollout(actor, length)
            return rollout, self.encoder.perceive(rollout.observations[:-1].map(lambda part: part.flatten(0, 1)))
        seen = []

        def choose(states: Tensor, _: Tensor) -> Tensor:
            seen.append(states)
            return self.sample_among(states, actor.legal)

        return actor.rollout(length, choose), torch.cat(seen)

    def legal_at(self, rollout: Rollout, wanted: Tensor | None = None) -> Tensor | None:
        """After the observations that `wanted` marks, [T + 1, N]. By default, after all but the last, [T · N, …]."""
        legal = self.task.legal(rollout.vectors)
        return None if legal is None else legal[:-1].flatten(0, 1) if wanted is None else legal[wanted]

    def episode(self, first: Observation) -> Callable[[Observation], Distribution]:
        """Call the result with each observation of a batch of episodes, in order."""
        memory = self.encoder.blank_memory(len(first), first.vector.device)

        def decide(observation: Observation) -> Distribution:
            nonlocal memory
            states, memory = self.encoder(observation, memory)
            return self.distribution(states, self.task.legal(observation.vector))

        return decide
