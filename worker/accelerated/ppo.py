"""PPO's gradient for two small dense networks, worked out by hand.

On a minibatch of 64, autograd spends most of its time on dispatch. This gives the same numbers in NumPy.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from worker.accelerated.dense import Map, array_normaliser, dense_network, gradient_memory
from worker.algorithms.ppo.experience import Estimate, Experience, Gradient, Segments, Standardiser
from worker.algorithms.ppo.learner import PPO
from worker.nets.distributions import EXCLUDED

_CURVES = ("loss/policy", "loss/value", "loss/entropy", "train/entropy", "train/kl", "train/clip_fraction")


class DenseExperience(Experience):
    def __init__(self, ppo: PPO, segments: Segments) -> None:
        super().__init__(policy := ppo.policy, ppo.loss, segments)
        self._options = ppo.options
        assert policy.critic_encoder
        self._vector, self._gradients = gradient_memory(policy)
        self._actor = dense_network(self.settings, policy.encoder.body, policy.actor, gradients=self._gradients)
        self._critic = dense_network(
            self.settings, policy.critic_encoder.body, policy.critic, gradients=self._gradients
        )
        self._legal = policy.task.legal(self.rollout.vectors[self.times, self.envs].numpy())
        self._actions = self.rollout.actions[self.times, self.envs].numpy()

    @np.errstate(all="ignore")
    def estimate(self) -> Estimate:
        if self.old_log_probabilities is None:  # Only now are the statistics those to learn with.
            parts = (part.flatten(0, 1).numpy() for part in (self.rollout.images, self.rollout.vectors))
            self._all_observations = array_normaliser(self.policy.encoder.normalisers)(*parts)
            self._observations = self._all_observations[self.places.numpy()]
        estimate = super().estimate()
        self._columns = self.columns[:, self.places].numpy()
        return estimate

    @np.errstate(all="ignore")  # A gradient that is not finite is dropped, with a warning of its own.
    def gradient(self, rows: np.ndarray, standardise: Standardiser) -> Gradient:
        """Its vector is overwritten by the next call."""
        options, observations = self._options, self._observations.take(rows, 0)
        old, advantages, returns = self._columns.take(rows, 1)
        advantages = standardise(advantages)
        distribution = self._categorical if self.policy.task.is_discrete else self._gaussian
        outputs = self._actor.forward(observations)
        if self._legal is not None:
            outputs[~self._legal[rows]] = EXCLUDED
        log_probabilities, entropy, backward = distribution(outputs, self._actions[rows])
        log_ratios = log_probabilities - old
        ratios = np.exp(log_ratios)
        clipped = np.minimum(np.maximum(ratios, 1 - options.clip_range), 1 + options.clip_range)
        gains, clipped_gains = ratios * advantages, clipped * advantages
        self._actor.backward(backward(-gains * (gains <= clipped_gains)))

        errors = self._critic.forward(observations)[:, 0] - returns
        self._critic.backward(2 * options.value_coef * errors[:, None])

        policy_loss, kl = -np.minimum(gains, clipped_gains).sum(), (ratios - log_ratios).sum() - len(rows)
        totals: list[Any] = [policy_loss, errors.dot(errors), entropy, entropy, kl, np.count_nonzero(ratios != clipped)]
        metrics = {name: (float(total), float(len(rows))) for name, total in zip(_CURVES, totals, strict=True)}
        return Gradient(self._vector, len(rows), metrics)

    @np.errstate(all="ignore")
    def _values(self) -> Tensor:
        if self.old_log_probabilities is None:
            return super()._values()
        return torch.from_numpy(self._critic.forward(self._all_observations)).view(self.rollout.vectors.shape[:2])

    def _categorical(self, logits: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, float, Map]:
        """log π(a), the summed entropy H, and the map from ∂loss/∂log π(a) to ∂loss/∂logits.

        ∂log π(a)/∂logit(b) = [a = b] − π(b)        ∂H/∂logit(b) = −π(b) (log π(b) + H)
        """
        logs = logits - logits.max(1, keepdims=True)
        logs -= np.log(np.exp(logs).sum(1, keepdims=True))
        probabilities, taken = np.exp(logs), (np.arange(len(actions)), actions)
        entropies = -(probabilities * logs).sum(1, keepdims=True)

        def backward(weights: np.ndarray) -> np.ndarray:
            gradient = probabilities * (self._options.entropy_coef * (logs + entropies) - weights[:, None])
            gradient[taken] += weights
            return gradient

        return logs[taken], entropies.sum(), backward

    def _gaussian(self, means: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, float, Map]:
        """The same for a Gaussian. With z = (a − mean) / σ:

        ∂log π(a)/∂mean = z / σ        ∂log π(a)/∂log σ = z² − 1        ∂H/∂log σ = 1
        """
        assert self.policy.log_std is not None
        log_std, own_gradient = self.policy.log_std.detach().numpy(), self._gradients[self.policy.log_std]
        inverse_std = np.exp(-log_std)
        z = (actions - means) * inverse_std
        squares, log_scale = z * z, float(log_std.sum()) + len(log_std) * math.log(2 * math.pi) / 2

        def backward(weights: np.ndarray) -> np.ndarray:
            bonus = self._options.entropy_coef * len(weights)
            own_gradient[:] = weights.dot(squares - 1) - bonus
            return weights[:, None] * z * inverse_std

        return -0.5 * squares.sum(1) - log_scale, len(z) * (log_scale + len(log_std) / 2), backward
