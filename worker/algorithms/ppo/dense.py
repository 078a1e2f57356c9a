"""PPO's gradient for two small dense networks, worked out by hand.

On a minibatch of 64, autograd spends most of its time on dispatch. This gives the same numbers in NumPy.
"""

import math

import numpy as np
import torch
from torch import Tensor

from worker.algorithms.parts.actor_critic import ActorCritic
from worker.algorithms.ppo.experience import Estimate, Experience, Gradient, Segments, Standardiser
from worker.nets.dense import Map, dense_network, gradient_memory
from worker.nets.distributions import EXCLUDED


class DenseExperience(Experience):
    def __init__(self, policy: ActorCritic, segments: Segments) -> None:
        super().__init__(policy, segments)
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
            self._all_observations = self.policy.encoder.array_normaliser()(*parts)
            self._observations = self._all_observations[(self.times * self.rollout.valid.shape[1] + self.envs).numpy()]
        estimate = super().estimate()
        assert self.old_log_probabilities is not None
        columns = torch.stack([self.old_log_probabilities, self.returns, self.advantages])
        self._columns = columns[:, self.times, self.envs].numpy()
        return estimate

    @np.errstate(all="ignore")  # A gradient that is not finite is dropped, with a warning of its own.
    def gradient(self, rows: np.ndarray, standardise: Standardiser) -> Gradient:
        """Its vector is overwritten by the next call."""
        settings, observations = self.settings, self._observations.take(rows, 0)
        old, returns, advantages = self._columns.take(rows, 1)
        advantages = standardise(advantages)
        distribution = self._categorical if self.policy.task.is_discrete else self._gaussian
        outputs = self._actor.forward(observations)
        if self._legal is not None:
            outputs[~self._legal[rows]] = EXCLUDED
        log_probabilities, entropy, backward = distribution(outputs, self._actions[rows])
        log_ratios = log_probabilities - old
        ratios = np.exp(log_ratios)
        clipped = np.minimum(np.maximum(ratios, 1 - settings.clip_range), 1 + settings.clip_range)
        gains, clipped_gains = ratios * advantages, clipped * advantages
        self._actor.backward(backward(-gains * (gains <= clipped_gains)))

        errors = self._critic.forward(observations)[:, 0] - returns
        self._critic.backward(2 * settings.value_coef * errors[:, None])

        policy_loss, kl = -np.minimum(gains, clipped_gains).sum(), (ratios - log_ratios).sum() - len(rows)
        totals = np.array([policy_loss, errors.dot(errors), entropy, kl, np.count_nonzero(ratios != clipped)])
        return Gradient(self._vector, len(rows), totals)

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
            gradient = probabilities * (self.settings.entropy_coef * (logs + entropies) - weights[:, None])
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
            bonus = self.settings.entropy_coef * len(weights)
            own_gradient[:] = weights.dot(squares - 1) - bonus
            return weights[:, None] * z * inverse_std

        return -0.5 * squares.sum(1) - log_scale, len(z) * (log_scale + len(log_std) / 2), backward
