"""Proximal policy optimisation (Schulman et al., 2017)."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import Distribution

from worker.algorithms.base import Update, weighted_sum
from worker.algorithms.ppo.config import PPOOptions
from worker.algorithms.ppo.experience import Minibatch
from worker.algorithms.ppo.networks import PPONetwork
from worker.algorithms.ppo.rounds import OnPolicyRounds
from worker.nets.distributions import among


class Prediction(NamedTuple):
    distribution: Distribution
    values: Tensor


class PPO(OnPolicyRounds):
    make_policy = PPONetwork
    Options = PPOOptions
    _latest: tuple[Minibatch, Prediction] | None = None

    def loss(self, batch: Minibatch) -> Update:
        """−min(ρ A, clip(ρ) A) + value_coef · (V − return)² − entropy_coef · entropy, with ρ = π / π_old"""
        options, (distribution, values) = self.options, self.predict(batch)
        log_ratios = distribution.log_prob(batch.actions) - batch.old_log_probabilities
        ratios = log_ratios.exp()
        clipped = ratios.clamp(1 - options.clip_range, 1 + options.clip_range)
        losses = {
            "policy": -torch.min(ratios * batch.advantages, clipped * batch.advantages).mean(),
            "value": torch.nn.functional.mse_loss(values, batch.returns),
            "entropy": distribution.entropy().mean(),
        }
        update = weighted_sum(losses, len(ratios), value=options.value_coef, entropy=-options.entropy_coef)
        with torch.no_grad():
            kl = (ratios - 1 - log_ratios).mean()  # An unbiased estimate of KL(π_old ‖ π) that is never negative.
            clip_fraction = (ratios != clipped).count_nonzero() / len(ratios)
        return update.with_metrics(
            {"train/entropy": losses["entropy"], "train/kl": kl, "train/clip_fraction": clip_fraction}
        )

    def predict(self, batch: Minibatch) -> Prediction:
        """What the networks say of the batch now. Asking again for the same batch costs nothing."""
        if self._latest is None or self._latest[0] is not batch:
            policy = self.policy
            if segments := batch.segments:
                states, critic_states = policy.unroll(segments, segments.starts)
                outputs, values = policy.outputs(states), policy.value(critic_states)
            else:
                outputs, values = policy.outputs_and_values(batch.observations)
            outputs = among(outputs, policy.task.legal(batch.observations.vector))
            self._latest = batch, Prediction(policy.distribution_of(outputs), values)
        return self._latest[1]
