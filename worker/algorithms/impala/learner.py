"""IMPALA (Espeholt et al., 2018): an actor-critic that learns from other processes' rollouts, corrected by V-trace."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ps.wire import sendable
from worker.actor import Actor
from worker.algorithms.actor_learner import ActorLearner
from worker.algorithms.base import Update, weighted_sum
from worker.algorithms.impala import rollouts_per_update
from worker.algorithms.impala.vtrace import vtrace
from worker.algorithms.parts.actor_critic import ActorCritic
from worker.rollouts import Rollout


@sendable
class Experience(NamedTuple):
    rollout: Rollout
    behaviour: Tensor
    """log μ(a), [T, N]."""
    return_sums: Tensor | None
    """For --normalize-rewards. Only the actor knows each episode's return from before this rollout."""


class IMPALA(ActorLearner[ActorCritic]):
    make_policy = ActorCritic

    @property
    def rollouts_per_update(self) -> int:
        return rollouts_per_update(self.settings)

    @torch.no_grad()
    def act(self, actor: Actor) -> Experience:
        policy = self.policy
        rollout, states = policy.rollout_and_states(actor, self.settings.t_max)
        distribution = policy.distribution(states, policy.legal_at(rollout))
        behaviour = distribution.log_prob(rollout.actions.flatten(0, 1)).view_as(rollout.valid)
        sums = policy.reward_normaliser.follow(rollout).cpu() if policy.reward_normaliser else None
        return Experience(Rollout(*(column.cpu() for column in rollout)), behaviour.cpu(), sums)

    def learn(self, batch: Sequence[Experience]) -> Update:
        policy, device = self.policy, self.policy.actor.weight.device
        memories, *columns = zip(*((*each.rollout, each.behaviour) for each in batch), strict=True)
        *steps, behaviour = (torch.cat(column, 1).to(device) for column in columns)
        rollout = Rollout(torch.cat(memories).to(device), *steps)
        if policy.reward_normaliser:
            for sums in (each.return_sums for each in batch if each.return_sums is not None):
                policy.reward_normaliser.add(sums, 1 / self.settings.num_workers)
        if self.settings.normalize:
            policy.encoder.absorb(rollout.observations[1:].map(lambda part: part.flatten(0, 1)))
        return self.loss(policy.with_scaled_rewards(rollout), behaviour)

    def loss(self, rollout: Rollout, behaviour: Tensor) -> Update:
        """−log π(a) · (v − V) + value_coef · (V − v)² − entropy_coef · entropy, with V-trace's targets v"""
        settings, policy, valid = self.settings, self.policy, rollout.valid
        if not (steps := int(valid.sum())):
            return Update(None, 0, {})
        everything = torch.ones_like(rollout.starts)
        states, critic_states = policy.unroll(rollout, everything)
        values = policy.value(critic_states).view_as(everything)
        distribution = policy.distribution(states[rollout.starts.flatten()], policy.legal_at(rollout, rollout.starts))
        log_probabilities = distribution.log_prob(rollout.actions[valid])

        with torch.no_grad():
            ratios = (log_probabilities - behaviour[valid]).exp()
            discounts = ~rollout.terminated * settings.gamma**rollout.durations
            all_ratios = torch.zeros_like(behaviour).masked_scatter_(valid, ratios)
            targets = vtrace(rollout.rewards, discounts, all_ratios, values, settings.ld)

        advantages, entropies = (targets - values[:-1])[valid], distribution.entropy()
        losses = {
            "policy": -(log_probabilities * advantages.detach()).mean(),
            "value": advantages.square().mean(),
            "entropy": entropies.mean(),
        }
        update = weighted_sum(losses, steps, value=settings.value_coef, entropy=-settings.entropy_coef)
        return update.with_means(entropy=entropies, value=values[:-1][valid], importance_weight=ratios.clamp(max=1))
