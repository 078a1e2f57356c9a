"""SAC's gradient for dense networks, worked out by hand. Under autograd, half of an update's time is dispatch."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from worker.accelerated.dense import as_array, dense_layers
from worker.accelerated.kernels.dense import CompiledNetwork, Layer
from worker.accelerated.replayed import HandDerivedLoss
from worker.algorithms.parts.twin_critics import TwinCritics
from worker.algorithms.sac.networks import LOG_STD_RANGE, SoftActorCritic
from worker.replay import Transitions


class _Draw(NamedTuple):
    actions: np.ndarray
    log_densities: np.ndarray
    deviations: np.ndarray
    """σ · noise"""
    is_free: np.ndarray
    """Where log σ was not clamped."""


class DenseLoss(HandDerivedLoss[SoftActorCritic]):
    def derive(
        self, batch: Transitions, states: np.ndarray, next_states: np.ndarray
    ) -> tuple[dict[str, float], dict[str, float], np.ndarray]:
        """With u = mean + σ · noise and a = tanh u:   ∂log π/∂u = 2a,   and ∂log π/∂log σ = −1 besides."""
        policy, count = self.policy, len(states)
        actions, rewards, discounts = batch.actions.numpy(), batch.rewards.numpy(), batch.discounts.numpy()
        weights = batch.weights.numpy()
        log_temperature = policy.log_temperature.item()
        temperature = np.exp(np.float32(log_temperature))

        following = self._draw(next_states)
        next_values = _values(self._target_critics, next_states, following.actions).min(0)
        returns = rewards + discounts * (next_values - temperature * following.log_densities)
        errors = _values(self._critics, states, actions) - returns
        for critic, own in zip(self._critics, errors, strict=True):
            critic.backward((own * weights)[:, None] / count)

        drawn = self._draw(states)
        both = _values(self._critics, states, drawn.actions)
        lower, values = both.argmin(0)[:, None], both.min(0)
        slopes = (
            critic.backward_to_inputs(lower == twin, states.shape[1]) for twin, critic in enumerate(self._critics)
        )
        to_actions = np.add(*slopes)
        to_means = 2 * temperature * drawn.actions - to_actions * (1 - drawn.actions**2)
        to_log_stds = (to_means * drawn.deviations - temperature) * drawn.is_free
        self._actor.backward(np.concatenate([to_means, to_log_stds], 1) / count)

        mean_log_density, mean_value = float(drawn.log_densities.mean()), float(values.mean())
        self.gradients[policy.log_temperature][:] = shortfall = policy.task.action_size - mean_log_density
        losses = {
            "value": float((np.square(errors) * weights).sum()) / count / 2,
            "policy": float(temperature) * mean_log_density - mean_value,
            "temperature": log_temperature * shortfall,
        }
        return losses, {"train/temperature": float(temperature), "train/value": mean_value}, abs(errors).max(0)

    def _draw(self, states: np.ndarray) -> _Draw:
        """As `squash`."""
        outputs, size = self._actor.forward(states), self.policy.task.action_size
        log_stds, noise = outputs[:, size:].clip(*LOG_STD_RANGE), torch.randn(len(states), size).numpy()
        deviations = np.exp(log_stds) * noise
        raw = outputs[:, :size] + deviations
        log_slopes = 2 * (math.log(2) - abs(raw) - np.log1p(np.exp(-2 * abs(raw))))
        log_densities = -(noise**2 / 2 + log_stds + log_slopes).sum(1) - size * math.log(2 * math.pi) / 2
        return _Draw(np.tanh(raw), log_densities, deviations, log_stds == outputs[:, size:])

    def find_weights(self) -> None:
        policy, target, bfloat16 = self.policy, self.target, self.settings.bfloat16
        gradient_of, parts = self.gradients.__getitem__, (policy.encoder.body, policy.actor)
        self._actor = CompiledNetwork(
            dense_layers(*parts), self.settings.activation, dense_layers(*parts, of=gradient_of), bfloat16
        )
        self._critics = [
            CompiledNetwork(
                _layers(policy.critics, twin, as_array), "relu", _layers(policy.critics, twin, gradient_of), bfloat16
            )
            for twin in range(2)
        ]
        self._target_critics = [
            CompiledNetwork(_layers(target.critics, twin, as_array), "relu", (), bfloat16) for twin in range(2)
        ]


def _layers(critics: TwinCritics, twin: int, of: Callable[[Tensor], np.ndarray]) -> list[Layer]:
    """As `dense_layers`."""
    pairs = zip(critics.weights, critics.biases, strict=True)
    return [(np.split(of(weight), 2)[twin].T, np.split(of(bias), 2)[twin]) for weight, bias in pairs]


def _values(critics: list[CompiledNetwork], states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    inputs = np.concatenate([states, actions], 1)
    return np.stack([critic.forward(inputs)[:, 0] for critic in critics])
