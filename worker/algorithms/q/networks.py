"""Q's networks. Each has the layers of VPN's core of the same name, without the predictions."""

from abc import abstractmethod

import torch
from torch import Tensor

from worker.algorithms.parts.action_values import ActionValuePolicy
from worker.envs.task import Task
from worker.nets.core_layout import CoreLayout
from worker.nets.distributions import among
from worker.nets.general_model import Embedding, Readout
from worker.nets.layers import Head
from worker.nets.model import Transition
from worker.settings import Settings


class QNetwork(ActionValuePolicy):
    @abstractmethod
    def values_of(self, states: Tensor, actions: Tensor) -> Tensor:
        """Q(s, a), for one action per state."""


class PaperNetwork(QNetwork):
    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        self.transition = Transition(self.encoder.shape, task.action_size)
        self.value = Head(self.encoder.shape, settings.dim)

    def action_values(self, states: Tensor, legal: Tensor | None = None) -> Tensor:
        return among(self.value(self.transition(states)).view(self.task.action_size, -1).T, legal)

    def values_of(self, states: Tensor, actions: Tensor) -> Tensor:
        return self.value(self.transition(states, actions))


class GeneralNetwork(QNetwork):
    """Q is a value plus centred advantages (Wang et al., 2016). It is as deep as VPN's dynamics and readout."""

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        layout = CoreLayout.of(settings)
        self.embedding = Embedding(self.encoder, settings.dim, layout)
        self.readout = Readout(self.embedding.space, 2 * layout.layers, 1 + task.action_size)

    def action_values(self, states: Tensor, legal: Tensor | None = None) -> Tensor:
        with self.precision(states):
            value, advantages = torch.tensor_split(self.readout(self.embedding(states)), [1], 1)
        return among(value + advantages - advantages.mean(1, keepdim=True), legal)

    def values_of(self, states: Tensor, actions: Tensor) -> Tensor:
        return self.action_values(states).gather(1, actions[:, None])[:, 0]
