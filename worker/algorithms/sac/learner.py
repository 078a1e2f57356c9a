"""Soft actor-critic (Haarnoja et al., 2018), with a tuned temperature."""

import time
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ps.messages import Progress
from worker.actor import Actor
from worker.algorithms.base import Update, weighted_sum
from worker.algorithms.parts.replay import ReplayLearner, Ring
from worker.algorithms.sac.dense import DenseLoss, fits_kernels
from worker.algorithms.sac.policy import SoftActorCritic
from worker.rollouts import Observation, Steps

_SECONDS_BETWEEN_REPORTS = 10.0


class SAC(ReplayLearner[SoftActorCritic]):
    """Rollouts only fill the memory, and each is followed by --replay-ratio updates from it."""

    make_policy = SoftActorCritic

    def __init__(self, policy: SoftActorCritic, target: SoftActorCritic, make_actor: Callable[[str], Actor]) -> None:
        super().__init__(policy, target, make_actor)
        self.ring = Ring(self.settings.buffer_size)
        self._dense = DenseLoss(policy, target) if fits_kernels(policy) else None

    def update(self, progress: Progress) -> Update:
        steps, report_at = 0, time.monotonic() + _SECONDS_BETWEEN_REPORTS
        while self.replays_due < 1:
            if time.monotonic() > report_at:  # A slow environment's warm-up must not look like a stall.
                return Update(None, steps, {})
            steps += self.gather(progress)
        self.replays_due -= 1
        columns = (column.to(self.actor.device) for column in self.ring.sample(self.settings.batch_size))
        image, vector, next_image, next_vector, actions, rewards, durations, terminated = columns
        transitions = Steps(
            actions, self.policy.replayed_rewards(rewards), durations, terminated, Observation(next_image, next_vector)
        )
        return replace((self._dense or self.loss)(Observation(image, vector), transitions), steps=steps)

    def remember(self, progress: Progress) -> int:
        def choose(states: Tensor, _: Tensor) -> Tensor:
            if progress.step < self.settings.learning_starts and not self.can_replay:
                return torch.empty(len(states), self.policy.task.action_size).uniform_(-1, 1)
            return self.policy.sample(states)[0]

        rollout = self.actor.rollout(self.settings.t_max, choose)
        self.policy.absorb_rewards(rollout)
        valid = rollout.valid.nonzero(as_tuple=True)
        before, (*outcome, after) = rollout.observations[valid], rollout.steps(*valid)
        self.ring.add([before.image, before.vector, after.image, after.vector, *outcome])
        return len(before)

    def loss(self, observations: Observation, steps: Steps) -> Update:
        """Means over the batch. Each reaches only its own weights, so that one backward pass serves all three.

        value:       ½ Σᵢ (Qᵢ(s, a) − r − γ (min Q̄ᵢ(s′, a′) − α log π(a′)))²
        policy:      α log π(ã) − min Qᵢ(s, ã)
        temperature: −log α · (log π(ã) − the size of an action)
        """
        policy, target = self.policy, self.target
        temperature = policy.log_temperature.detach().exp()
        with torch.no_grad():
            next_actions, next_log_densities = policy.sample(policy.encoder.perceive(steps.next_observations))
            next_values = target.critics(target.critic_states(steps.next_observations), next_actions)
            discounts = ~steps.terminated * self.settings.gamma**steps.durations
            returns = steps.rewards + discounts * (next_values.amin(0) - temperature * next_log_densities)
        states = policy.critic_states(observations)
        actor_states = policy.encoder.perceive(observations) if self.settings.separate_critic else states.detach()
        actions, log_densities = policy.sample(actor_states)
        values = policy.critics(states.detach(), actions, frozen=True).amin(0)
        losses = {
            "value": (policy.critics(states, steps.actions) - returns).square().mean(1).sum() / 2,
            "policy": (temperature * log_densities - values).mean(),
            "temperature": -policy.log_temperature[0] * (log_densities.detach().mean() - policy.task.action_size),
        }
        return weighted_sum(losses, 0).with_metrics({"train/temperature": temperature}).with_means(value=values)
