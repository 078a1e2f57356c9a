"""TD7 (Fujimoto et al., 2023). docs/off-policy.md says where it departs from the paper."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch.nn.functional import mse_loss

from worker.algorithms.base import Update, weighted_sum
from worker.algorithms.parts.deterministic import DeterministicLearner, policy_loss, saturation
from worker.algorithms.td7.config import TD7Options
from worker.algorithms.td7.networks import EmbeddingActorCritic
from worker.nets.layers import features
from worker.nets.precision import low_precision
from worker.replay import Transitions
from worker.training.update_rules import ParameterGroup

LEAST_ERROR_FOR_PRIORITY = 1.0
"""In the unit of scaled rewards, which vary by about 1."""


class TD7(DeterministicLearner[EmbeddingActorCritic]):
    make_policy = EmbeddingActorCritic
    Options = TD7Options
    options: TD7Options

    @staticmethod
    def parameter_groups(policy: EmbeddingActorCritic) -> Sequence[ParameterGroup]:
        """So that Adam's momentum does not move the actor between its turns."""
        return [ParameterGroup("actor", policy.actor.parameters())]

    def loss(self, batch: Transitions) -> Update:
        """Means over the batch. Each reaches only its own weights: the actor and critics just read the embeddings z.

        embedding:  (z(s, a) − z(s₁))², where s₁ comes one step after s, and s′ --n-step steps
        value:      ½ Σᵢ (Qᵢ(s, a) − r − γ min Q̄ᵢ(s′, π̄(s′) + clipped noise))²
        policy:     −mean Qᵢ(s, π(s)), at every --policy-delay-th update
        """
        policy, target = self.policy, self.target
        with low_precision(self.settings.bfloat16, batch.rewards):
            with torch.no_grad():
                next_states = features(target.encoder.perceive(batch.next_observations))
                next_embedded = target.embeddings.of_state(next_states)
                next_actions = self.smoothed(target.actor(next_states, next_embedded).tanh())
                next_values = target.values_of(next_states, next_embedded, next_actions).amin(0)
                returns = batch.rewards + batch.discounts * next_values
                successors = policy.embeddings.of_state(features(policy.encoder.perceive(batch.after_one_step)))

            states = features(policy.encoder.perceive(batch.observations))
            embedded = policy.embeddings.of_state(states.detach())
            predicted = policy.embeddings.of_pair(embedded, batch.actions)
            values = policy.values(states, batch.actions, embedded.detach(), predicted.detach())
            errors = values - returns
            losses = {
                "embedding": mse_loss(predicted, successors),
                "value": (batch.weights * errors.square()).mean(1).sum() / 2,
            }

            if self.is_actors_turn():
                states, embedded = states.detach(), embedded.detach()
                unsquashed = policy.actor(states, embedded)
                actions = unsquashed.tanh()
                losses["policy"] = policy_loss(actions, lambda own: policy.values_of(states, embedded, own))
                losses["saturation"] = saturation(unsquashed)
                losses |= self.cloning_term(batch, actions, values)
        update = weighted_sum(losses, 0).with_means(value=values)
        return replace(update, td_errors=errors.detach().abs().amax(0).clamp(min=LEAST_ERROR_FOR_PRIORITY))
