"""Soft actor-critic (Haarnoja et al., 2018), with a tuned temperature."""

from dataclasses import replace

import torch
from torch import Tensor

from ps.messages import Progress
from worker.algorithms.base import Update, weighted_sum
from worker.algorithms.off_policy import OffPolicyLearner
from worker.algorithms.sac.config import SACOptions
from worker.algorithms.sac.networks import SoftActorCritic
from worker.replay import Transitions


class SAC(OffPolicyLearner[SoftActorCritic]):
    make_policy = SoftActorCritic
    Options = SACOptions
    options: SACOptions

    def explore(self, states: Tensor, progress: Progress) -> Tensor:
        return self.policy.sample(states)[0]

    def loss(self, batch: Transitions) -> Update:
        """Means over the batch. Each reaches only its own weights, so that one backward pass serves all three.

        value:       ½ Σᵢ (Qᵢ(s, a) − r − γ (min Q̄ᵢ(s′, a′) − α log π(a′)))²
        policy:      α log π(ã) − min Qᵢ(s, ã)
        temperature: −log α · (log π(ã) − the size of an action)
        """
        policy, target = self.policy, self.target
        temperature = policy.log_temperature.detach().exp()
        with torch.no_grad():
            next_actions, next_log_densities = policy.sample(policy.encoder.perceive(batch.next_observations))
            next_values = target.critics(target.critic_states(batch.next_observations), next_actions).amin(0)
            returns = batch.rewards + batch.discounts * (next_values - temperature * next_log_densities)
        states = policy.critic_states(batch.observations)
        errors = policy.critics(states, batch.actions) - returns

        actor_states = policy.encoder.perceive(batch.observations) if self.options.separate_critic else states.detach()
        actions, log_densities = policy.sample(actor_states)
        values = policy.critics(states.detach(), actions, frozen=True).amin(0)
        losses = {
            "value": (batch.weights * errors.square()).mean(1).sum() / 2,
            "policy": (temperature * log_densities - values).mean(),
            "temperature": -policy.log_temperature[0] * (log_densities.detach().mean() - policy.task.action_size),
        }
        update = replace(weighted_sum(losses, 0), td_errors=errors.detach().abs().amax(0))
        return update.with_metrics({"train/temperature": temperature}).with_means(value=values)
