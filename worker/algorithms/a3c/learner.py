"""Asynchronous advantage actor-critic (Mnih et al., 2016), with GAE."""

from ps.messages import Progress
from worker.algorithms.a3c.config import A3COptions
from worker.algorithms.base import Learner, Update, weighted_sum
from worker.algorithms.parts.actor_critic import ActorCritic
from worker.returns import rollout_returns
from worker.rollouts import Rollout


class A3C(Learner[ActorCritic]):
    make_policy = ActorCritic
    Options = A3COptions
    options: A3COptions

    def update(self, progress: Progress) -> Update:
        rollout = self.policy.rollout(self.actor, self.settings.t_max)
        self.policy.absorb_rewards(rollout)
        return self.loss(self.policy.with_scaled_rewards(rollout))

    def loss(self, batch: Rollout) -> Update:
        """−log π(a) · advantage + value_coef · (V − return)² − entropy_coef · entropy"""
        settings, options, valid = self.settings, self.options, batch.valid
        starts, bootstraps = batch.starts, batch.bootstraps(settings.ld)
        wanted = starts | bootstraps
        states, critic_states = self.policy.unroll(batch, wanted)
        values = self.policy.value(critic_states)
        returns, _ = rollout_returns(batch, values.detach()[bootstraps[wanted]], settings.gamma, settings.ld)

        advantages = returns[valid] - values[starts[wanted]]
        distribution = self.policy.distribution(states[starts[wanted]], self.policy.legal_at(batch, starts))
        entropies = distribution.entropy()
        environments = valid.shape[1]
        losses = {
            "policy": -(distribution.log_prob(batch.actions[valid]) * advantages.detach()).sum() / environments,
            "value": advantages.square().sum() / environments,
            "entropy": entropies.sum() / environments,
        }
        update = weighted_sum(losses, len(advantages), value=options.value_coef, entropy=-options.entropy_coef)
        return update.with_means(entropy=entropies, value=values)
