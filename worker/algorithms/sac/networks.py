"""SAC's networks."""

import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from worker.algorithms.base import Policy, options_of
from worker.algorithms.sac.config import SACOptions
from worker.envs.task import Task
from worker.nets.layers import dense, dense_stack, features, near_zero
from worker.nets.precision import low_precision
from worker.rollouts import Observation
from worker.settings import Settings

LOG_STD_RANGE = (-10.0, 2.0)
_FIRST_TEMPERATURE = 0.2


def squash(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The action tanh(u) for u = mean + std · noise, and its log-density log N(u) − Σ log(1 − tanh² u)."""
    raw = mean + log_std.exp() * noise
    log_normal = -noise.square() / 2 - log_std - math.log(2 * math.pi) / 2
    log_slope = 2 * (math.log(2) - raw - softplus(-2 * raw))
    return raw.tanh(), (log_normal - log_slope).sum(1)


class TwinCritics(nn.Module):
    """Two independent networks with two hidden ReLU layers, run as one batched product per layer."""

    def __init__(self, inputs: int, hidden: int, bfloat16: bool = False) -> None:
        super().__init__()
        self._bfloat16 = bfloat16
        shapes = list(itertools.pairwise((inputs, hidden, hidden, 1)))
        self.weights = nn.ParameterList(torch.randn(2 * rows, columns) / rows**0.5 for rows, columns in shapes)
        self.biases = nn.ParameterList(torch.zeros(2 * columns) for _, columns in shapes)

    def forward(self, states: Tensor, actions: Tensor, frozen: bool = False) -> Tensor:
        """[2, N]. With `frozen`, a gradient reaches only the inputs."""
        w1, w2, w3 = ((each.detach() if frozen else each).unflatten(0, (2, -1)) for each in self.weights)
        b1, b2, b3 = ((each.detach() if frozen else each).view(2, 1, -1) for each in self.biases)
        hidden = torch.baddbmm(b1, torch.cat([states, actions], 1).expand(2, -1, -1), w1).relu_()
        with low_precision(self._bfloat16 and self.training, states):
            hidden = torch.baddbmm(b2, hidden, w2).relu_()
        return torch.baddbmm(b3, w3.mT, hidden.float().mT)[:, 0]


class SoftActorCritic(Policy):
    """The critics train the encoder, and the actor only reads it.

    With --separate-critic the encoder is the actor's, and the critics read the observation itself.
    """

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        self.options: SACOptions = options_of(settings)
        width = math.prod(self.encoder.shape)
        output = dense(settings.dim, 2 * task.action_size, near_zero)
        self.actor = dense_stack(width, [settings.dim], settings.activation).append(output)
        inputs = math.prod(task.image_shape) + task.vector_size if self.options.separate_critic else width
        self.critics = TwinCritics(inputs + task.action_size, settings.dim, settings.bfloat16)
        self.log_temperature = nn.Parameter(torch.tensor([math.log(_FIRST_TEMPERATURE)]))

    def horizon_of_rewards(self) -> float:
        """The temperature weighs one step's entropy against one step's reward."""
        return 0.0

    def critic_states(self, observation: Observation) -> Tensor:
        if self.options.separate_critic:
            return torch.cat([part.flatten(1) for part in self.encoder.normalisers(observation)], 1)
        return features(self.encoder.perceive(observation))

    def sample(self, states: Tensor) -> tuple[Tensor, Tensor]:
        hidden, activation, output = self.actor
        with low_precision(self.settings.bfloat16 and self.training, states):
            states = hidden(features(states))
        mean, log_std = output(activation(states.float())).chunk(2, 1)
        return squash(mean, log_std.clamp(*LOG_STD_RANGE), torch.randn_like(mean))

    def sample_among(self, states: Tensor, legal: Tensor | None) -> Tensor:
        return self.sample(states)[0]

    def greedy(self, states: Tensor) -> Tensor:
        return self.actor(features(states))[:, : self.task.action_size].tanh()
