"""TD7's networks. Every hidden layer and embedding has --dim units."""

import math

import torch
from torch import Tensor, nn

from worker.algorithms.base import Policy
from worker.envs.task import Task
from worker.nets.bodies import Unchanged
from worker.nets.layers import ACTIVATIONS, features, initialised, near_zero
from worker.nets.precision import OutputLayer
from worker.rollouts import Observation
from worker.settings import Settings


def with_unit_mean_size(rows: Tensor) -> Tensor:
    """The paper's AvgL1Norm. It keeps an embedding from shrinking to 0, which would be easy to predict."""
    return rows / rows.abs().mean(1, keepdim=True).clamp(min=1e-8)


class Embeddings(nn.Module):
    """z(s), and z(s, a), which predicts the next z(s)."""

    def __init__(self, inputs: int, actions: int, settings: Settings) -> None:
        super().__init__()
        dim, activation = settings.dim, ACTIVATIONS[settings.activation]
        self.state, self.pair = (
            nn.Sequential(nn.Linear(width, dim), activation(), nn.Linear(dim, dim), activation(), nn.Linear(dim, dim))
            for width in (inputs, dim + actions)
        )

    def of_state(self, states: Tensor) -> Tensor:
        return with_unit_mean_size(self.state(states))

    def of_pair(self, embedded: Tensor, actions: Tensor) -> Tensor:
        return self.pair(torch.cat([embedded, actions.to(embedded.dtype)], 1))


class Head(nn.Module):
    """An actor or a critic: two hidden layers, on its raw inputs beside some embeddings."""

    def __init__(self, inputs: int, embeddings: int, outputs: int, settings: Settings) -> None:
        super().__init__()
        dim, activation = settings.dim, ACTIVATIONS[settings.activation]
        self.raw = nn.Linear(inputs, dim)
        # Two layers for one, so that the embeddings' share of the backward pass can be left out.
        self.from_raw, self.from_embeddings = nn.Linear(dim, dim), nn.Linear(embeddings * dim, dim, bias=False)
        output = initialised(OutputLayer(dim, outputs), near_zero)
        self.rest = nn.Sequential(nn.LayerNorm(dim), activation(), nn.Linear(dim, dim), activation(), output)

    def forward(self, inputs: Tensor, embeddings: Tensor) -> Tensor:
        return self.rest(self.from_raw(with_unit_mean_size(self.raw(inputs))) + self.from_embeddings(embeddings))


class EmbeddingActorCritic(Policy):
    """With -mo MLP and no --h-dim, a state is the observation itself. Any other encoder is trained by the critics."""

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings, Unchanged() if settings.model == "MLP" and not settings.h_dim else None)
        width, actions = math.prod(self.encoder.shape), task.action_size
        self.embeddings = Embeddings(width, actions, settings)
        self.critics = nn.ModuleList(Head(width + actions, 2, 1, settings) for _ in range(2))
        self.actor = Head(width, 1, actions, settings)

    def horizon_of_rewards(self) -> float:
        """With returns near 1, what one action changes would be as small as the critics' jitter."""
        return 0.0

    def values(self, states: Tensor, actions: Tensor, embedded: Tensor, embedded_pairs: Tensor) -> Tensor:
        """[2, N]"""
        inputs, embeddings = torch.cat([states, actions], 1), torch.cat([embedded, embedded_pairs], 1)
        return torch.stack([critic(inputs, embeddings)[:, 0] for critic in self.critics])

    def values_of(self, states: Tensor, embedded: Tensor, actions: Tensor) -> Tensor:
        return self.values(states, actions, embedded, self.embeddings.of_pair(embedded, actions))

    def greedy(self, states: Tensor) -> Tensor:
        return self.actor(features(states), self.embeddings.of_state(features(states))).tanh()

    def q_values_at(self, observation: Observation, states: Tensor, actions: Tensor | None = None) -> Tensor:
        assert actions is not None
        return self.values_of(features(states), self.embeddings.of_state(features(states)), actions).mean(0)
