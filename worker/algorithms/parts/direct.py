"""A policy that maps states straight to a distribution over actions."""

import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from worker.actor import Actor
from worker.algorithms.base import Policy
from worker.config.settings import Settings
from worker.envs.task import Task
from worker.nets import distributions
from worker.nets.dense import dense_network, is_dense
from worker.nets.distributions import EXCLUDED, among
from worker.nets.layers import dense, features, near_zero
from worker.rollouts import Observation, Rollout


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
    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        first = torch.full((task.actions.numbers,), math.log(settings.initial_std))
        self.log_std = nn.Parameter(first) if task.actions.numbers else None

    def distribution(self, states: Tensor, legal: Tensor | None = None) -> Distribution:
        return distributions.distribution(self.task.actions, self.outputs(states, legal), self.log_std)

    def sample_among(self, states: Tensor, legal: Tensor | None) -> Tensor:
        return distributions.sampled(self.task.actions, self.outputs(states, legal), self.log_std)

    def rollout(self, actor: Actor, length: int) -> Rollout:
        """With sampled actions."""
        if self.fits_numpy:
            return actor.rollout_by(length, self._dense_sampler(actor, length))
        return actor.rollout(length, lambda states, _: self.sample_among(states, actor.legal))

    @torch.no_grad()
    def rollout_and_states(self, actor: Actor, length: int) -> tuple[Rollout, Tensor]:
        """Also the state that each action was drawn from, [T · N, …]."""
        if self.fits_numpy:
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

    @property
    def fits_numpy(self) -> bool:
        return is_dense(self.settings, self.actor) and (self.task.is_discrete or not self.task.actions.choices)

    @torch.no_grad()
    def _dense_sampler(self, actor: Actor, length: int) -> Callable[[], np.ndarray]:
        task, network = self.task, dense_network(self.settings, self.encoder.body, self.actor)
        normalise, squashed, is_discrete = self.encoder.array_normaliser(), self.squashed.numpy(), task.is_discrete
        like = torch.empty(length, actor.envs.count, task.action_size)
        noises = iter(distributions.noise(task.actions, like, self.log_std).numpy())

        @np.errstate(all="ignore")  # Weights that have blown up get a message of their own.
        def act() -> np.ndarray:
            image, vector = actor.envs.observation
            outputs = network.forward(normalise(image, vector))
            if not is_discrete:
                return np.tanh(outputs, outputs, where=squashed) + next(noises)
            outputs += next(noises)
            return (np.where(task.legal(vector), outputs, EXCLUDED) if task.is_masked else outputs).argmax(1)

        return act
