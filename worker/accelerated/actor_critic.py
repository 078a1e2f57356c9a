"""A dense actor and critic as one node of autograd, for a loss that has no hand-derived gradient."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from worker.accelerated.dense import dense_network
from worker.algorithms.parts.actor_critic import ActorCritic
from worker.rollouts import Observation


class DenseActorCritic:
    """Gives what `ActorCritic.outputs_and_values` does."""

    def __init__(self, policy: ActorCritic) -> None:
        assert policy.critic_encoder
        self.policy = policy
        stacks = (policy.encoder.body, policy.actor), (policy.critic_encoder.body, policy.critic)
        self.weights = [weight for stack in stacks for module in stack for weight in module.parameters()]
        self.gradients: dict[Tensor, np.ndarray] = {
            weight: np.zeros(weight.shape, np.float32) for weight in self.weights
        }
        self.networks = [dense_network(policy.settings, *stack, gradients=self.gradients) for stack in stacks]
        self.latest: np.ndarray | None = None
        """The inputs whose activations the networks hold."""

    def __call__(self, observations: Observation) -> tuple[Tensor, Tensor]:
        if observations.vector.requires_grad or observations.image.requires_grad:
            return type(self.policy).outputs_and_values(self.policy, observations)
        image, vector = self.policy.encoder.inputs(observations)
        inputs = torch.cat([image.flatten(1), vector], 1) if image.numel() else vector
        return _Pass.apply(self, observations, inputs.numpy(), *self.weights)

    def forward(self, inputs: np.ndarray) -> list[np.ndarray]:
        self.latest = inputs
        return [network.forward(inputs) for network in self.networks]


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, dense: DenseActorCritic, observations: Observation, inputs: np.ndarray, *weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        ctx.arguments = dense, observations, inputs
        outputs, values = dense.forward(inputs)
        return torch.from_numpy(outputs), torch.from_numpy(values[:, 0])

    @staticmethod
    def backward(ctx: Any, of_outputs: Tensor, of_values: Tensor) -> tuple[Tensor | None, ...]:
        dense, observations, inputs = ctx.arguments
        if torch.is_grad_enabled():  # The gradient is itself to be differentiated.
            plain = type(dense.policy).outputs_and_values(dense.policy, observations)
            return (
                None,
                None,
                None,
                *torch.autograd.grad(plain, dense.weights, (of_outputs, of_values), create_graph=True),
            )
        if dense.latest is not inputs:
            dense.forward(inputs)
        for network, gradient in zip(dense.networks, (of_outputs.numpy(), of_values.numpy()[:, None]), strict=True):
            network.backward(gradient)
        return None, None, None, *(torch.from_numpy(gradient.copy()) for gradient in dense.gradients.values())
