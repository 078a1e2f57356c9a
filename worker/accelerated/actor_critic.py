"""A dense actor and critic in kernels, also as one node of autograd."""

import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from worker.accelerated.autograd import differentiable_gradients
from worker.accelerated.dense import array_normaliser, dense_network, gradient_memory
from worker.algorithms.parts.actor_critic import ActorCritic
from worker.rollouts import Observation


class DenseActorCritic:
    """Calling it gives what `ActorCritic.outputs_and_values` does."""

    def __init__(self, policy: ActorCritic) -> None:
        assert policy.critic_encoder
        self.policy = policy
        stacks = (policy.encoder.body, policy.actor), (policy.critic_encoder.body, policy.critic)
        self.weights = [weight for stack in stacks for module in stack for weight in module.parameters()]
        self.vector, self.gradients = gradient_memory(policy)
        self._actor, self._critic = (dense_network(policy.settings, *each, gradients=self.gradients) for each in stacks)
        self.networks: tuple[Any, Any] = self._actor, self._critic
        self.latest: np.ndarray | None = None
        """The inputs whose activations the networks hold."""
        self.total: np.ndarray | None = None
        """While `gradient_of` runs, the nodes add to this, which is quicker than handing each weight its part."""
        ends = np.cumsum([weight.numel() for weight in self.gradients])
        self._parts = [(each, slice(end - each.numel(), end)) for each, end in zip(self.gradients, ends, strict=True)]

    def __call__(self, observations: Observation) -> tuple[Tensor, Tensor]:
        image, vector = observations.image, observations.vector
        if image.requires_grad or vector.requires_grad or vector.dim() != 2:
            return self.plain(observations)
        inputs = array_normaliser(self.policy.encoder.normalisers)(image.numpy(), vector.numpy())
        return _Pass.apply((self, observations, inputs), *self.weights)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """The kernels know the addresses of these weights, so a copy of the policy gets the plain code."""
        return partial(type(self.policy).outputs_and_values, copy.deepcopy(self.policy, memo))

    def plain(self, observations: Observation) -> tuple[Tensor, Tensor]:
        return type(self.policy).outputs_and_values(self.policy, observations)

    def forward(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, self.latest = self.values(inputs), inputs
        return self._actor.forward(inputs), values

    def values(self, inputs: np.ndarray) -> np.ndarray:
        self.latest = None
        return self._critic.forward(inputs)[:, 0]

    def backward(self, of_outputs: np.ndarray, of_values: np.ndarray) -> None:
        """Fills the `gradients` of the `weights`."""
        self._actor.backward(of_outputs)
        self._critic.backward(of_values[:, None])

    def gradient_of(self, loss: Tensor) -> np.ndarray:
        """As `loss.backward()` and `flat_gradient` give it."""
        total = np.zeros(len(self.vector), np.float32)
        is_usual = all(weight.requires_grad and not weight._backward_hooks for weight in self.weights)
        self.total = total if is_usual else None
        try:
            loss.backward()
        finally:
            self.total = None
        for weight, part in self._parts:
            if (gradient := weight.grad) is not None:
                total[part] += gradient.detach().numpy().ravel()
                weight.grad = None
        return total


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, arguments: tuple[DenseActorCritic, Observation, np.ndarray], *weights: Tensor) -> Any:
        dense, _, inputs = ctx.arguments = arguments
        return tuple(map(torch.from_numpy, dense.forward(inputs)))

    @staticmethod
    def backward(ctx: Any, of_outputs: Tensor, of_values: Tensor) -> tuple[Tensor | None, ...]:
        dense, observations, inputs = ctx.arguments
        if torch.is_grad_enabled():  # The gradient is itself to be differentiated.
            return None, *differentiable_gradients(dense.plain(observations), dense.weights, (of_outputs, of_values))
        if dense.latest is not inputs:
            dense.forward(inputs)
        dense.backward(of_outputs.numpy(), of_values.numpy())
        if dense.total is None:
            return None, *(torch.from_numpy(dense.gradients[weight].copy()) for weight in dense.weights)
        dense.total += dense.vector.numpy()
        return (None,) * (1 + len(dense.weights))
