"""IMPALA (Espeholt et al., 2018): an actor-critic that learns from other processes' rollouts, corrected by V-trace."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ps.wire import sendable
from worker.actor import Actor
from worker.algorithms.actor_learner import ActorLearner
from worker.algorithms.base import Update, weighted_sum
from worker.algorithms.impala.config import IMPALAOptions
from worker.algorithms.impala.vtrace import vtrace
from worker.algorithms.parts.actor_critic import ActorCritic
from worker.rollouts import Rollout, SampledRollout, moved
from worker.training.devices import CPU


@sendable
class Experience(NamedTuple):
    sampled: SampledRollout
    return_sums: Tensor | None
    """For --normalize-rewards. Only the actor knows each episode's return from before this rollout."""


class IMPALA(ActorLearner[ActorCritic]):
    make_policy = ActorCritic
    Options = IMPALAOptions
    options: IMPALAOptions

    @property
    def rollouts_per_update(self) -> int:
        """--batch-size, rounded up to whole rollouts. The number of workers has no part in it."""
        return math.ceil(self.options.batch_size / (self.settings.num_envs * self.settings.t_max))

    @torch.no_grad()
    def act(self, actor: Actor) -> Experience:
        policy = self.policy
        rollout, states = policy.rollout_and_states(actor, self.settings.t_max)
        distribution = policy.distribution(states, policy.legal_at(rollout))
        behaviour = distribution.log_prob(rollout.actions.flatten(0, 1)).view_as(rollout.valid)
        sums = policy.reward_normaliser.follow(rollout) if policy.reward_normaliser else None
        return Experience(SampledRollout(rollout.to(CPU), behaviour.cpu()), sums)

    def learn(self, batch: Sequence[Experience]) -> Update:
        policy, device = self.policy, next(self.policy.parameters()).device
        rollout = Rollout.side_by_side([each.sampled.rollout for each in batch])
        has_steps, rollout = bool(rollout.valid.any()), rollout.to(device)
        behaviour = moved(torch.cat([each.sampled.behaviour for each in batch], 1), device)
        if policy.reward_normaliser:
            for sums in (each.return_sums for each in batch if each.return_sums is not None):
                policy.reward_normaliser.add(sums, 1 / self.settings.num_workers)
        policy.encoder.normalisers.absorb(rollout.new_observations)
        if not has_steps:
            return Update(None, 0, {})
        return self.loss(SampledRollout(policy.with_scaled_rewards(rollout), behaviour))

    def loss(self, batch: SampledRollout) -> Update:
        """−log π(a) · (v − V) + value_coef · (V − v)² − entropy_coef · entropy, with V-trace's targets v"""
        (rollout, behaviour), settings, options, policy = batch, self.settings, self.options, self.policy
        valid = rollout.valid.nonzero(as_tuple=True)  # Each use of a mask would wait for a GPU.
        everything = torch.ones_like(rollout.starts)
        states, critic_states = policy.unroll(rollout, everything)
        values = policy.value(critic_states).view_as(everything)
        starting = states.unflatten(0, everything.shape)[valid]
        distribution = policy.distribution(starting, policy.legal_at(rollout, rollout.starts))
        log_probabilities = distribution.log_prob(rollout.actions[valid])

        with torch.no_grad():
            ratios = (log_probabilities - behaviour[valid]).exp()
            all_ratios = torch.zeros_like(behaviour).index_put_(valid, ratios)
            targets = vtrace(rollout.rewards, rollout.discounts(settings.gamma), all_ratios, values, settings.ld)

        advantages, entropies = (targets - values[:-1])[valid], distribution.entropy()
        losses = {
            "policy": -(log_probabilities * advantages.detach()).mean(),
            "value": advantages.square().mean(),
            "entropy": entropies.mean(),
        }
        update = weighted_sum(losses, len(advantages), value=options.value_coef, entropy=-options.entropy_coef)
        return update.with_means(entropy=entropies, value=values[:-1][valid], importance_weight=ratios.clamp(max=1))
