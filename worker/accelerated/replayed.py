"""What the hand-derived losses of off-policy algorithms share."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np
import torch
from torch import Tensor

from worker.accelerated.dense import array_normaliser, gradient_memory
from worker.algorithms.base import P, Update
from worker.replay import Transitions
from worker.rollouts import Observation


@dataclass
class _Gradient:
    vector: Tensor


class HandDerivedLoss(ABC, Generic[P]):
    """Calling it gives what the algorithm's `loss` does. On the way, it writes each weight's part of `gradients`."""

    def __init__(self, policy: P, target: P) -> None:
        self.policy, self.target, self.settings = policy, target, policy.settings
        self._vector, self.gradients = gradient_memory(policy)
        self._watched, self._addresses = [next(each.parameters()) for each in (policy, target)], [0, 0]
        self._latest: Callable[[], _Gradient | None] = lambda: None

    @np.errstate(all="ignore")  # A gradient that is not finite is dropped, with a warning of its own.
    def __call__(self, batch: Transitions) -> Update:
        if (addresses := [weight.data_ptr() for weight in self._watched]) != self._addresses:
            self._addresses = addresses
            self.find_weights()
        if earlier := self._latest():  # Its loss is still in use.
            earlier.vector = earlier.vector.clone()
        self._normalise = array_normaliser(self.policy.encoder.normalisers)
        losses, metrics, errors = self.derive(
            batch, *map(self.states_of, (batch.observations, batch.next_observations))
        )
        self._latest = weakref.ref(gradient := _Gradient(self._vector))
        loss = _WithGradient.apply(sum(losses.values()), gradient, *self.gradients)
        curves = {f"loss/{name}": own for name, own in losses.items()} | metrics
        return Update(loss, 0, curves, torch.from_numpy(errors), (loss, self._vector))

    def states_of(self, observations: Observation) -> np.ndarray:
        return self._normalise(observations.image.numpy(), observations.vector.numpy())

    @abstractmethod
    def find_weights(self) -> None:
        """They move when a network is flattened."""

    @abstractmethod
    def derive(
        self, batch: Transitions, states: np.ndarray, next_states: np.ndarray
    ) -> tuple[dict[str, float], dict[str, float], np.ndarray]:
        """The terms of the loss, further curves, and the TD errors. The states are the normalised observations."""


class _WithGradient(torch.autograd.Function):
    """A loss whose gradient is known."""

    @staticmethod
    def forward(ctx: Any, loss: float, gradient: _Gradient, *parameters: Tensor) -> Tensor:
        ctx.gradient, ctx.parameters = gradient, parameters
        return torch.tensor(loss)

    @staticmethod
    def backward(ctx: Any, weight: Tensor) -> tuple[Tensor | None, ...]:
        parts = (weight * ctx.gradient.vector).split([each.numel() for each in ctx.parameters])
        return None, None, *map(Tensor.view_as, parts, ctx.parameters)
