"""Actor-critic with experience replay (Wang et al., 2017), for discrete actions."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ps.messages import Progress
from worker.actor import Actor
from worker.algorithms.base import Update, weighted_sum
from worker.algorithms.parts.actor_critic import ActorCritic
from worker.algorithms.parts.replay import ReplayLearner, Segments
from worker.config.settings import Settings
from worker.envs.task import Task
from worker.nets.layers import features, near_zero
from worker.returns import retrace
from worker.rollouts import Rollout

_LEAST_PROBABILITY = 1e-6


def policy_gradient(
    probabilities: Tensor, behaviour: Tensor, advantages: Tensor, actions: Tensor, gains: Tensor, truncation: float
) -> Tensor:
    """The objective's gradient g with respect to π, [N, A]. `gains` are Qʳᵉᵗ − V, and `advantages` Q − V.

    g(b) = [b = a] min(c, ρ(a)) (Qʳᵉᵗ − V) / π(a) + max(0, 1 − c / ρ(b)) (Q(b) − V)
    """
    ratios = probabilities / behaviour
    truncated = (ratios.clamp(max=truncation) / probabilities).gather(1, actions[:, None]) * gains[:, None]
    return ((1 - truncation / ratios).relu() * advantages).scatter_add(1, actions[:, None], truncated)


def within_trust_region(gradient: Tensor, probabilities: Tensor, average: Tensor, limit: float) -> Tensor:
    """The nearest z to g with k · z ≤ δ, where k = −average / π is the gradient of KL(average ‖ π)."""
    slope = -average / probabilities
    excess = ((slope * gradient).sum(1, keepdim=True) - limit).relu()
    return gradient - excess / slope.square().sum(1, keepdim=True) * slope


class ActorActionCritic(ActorCritic):
    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings, task.action_size, near_zero)

    def probabilities(self, states: Tensor, legal: Tensor | None = None) -> Tensor:
        """Never 0, since they divide."""
        return self.outputs(states, legal).softmax(1) + _LEAST_PROBABILITY


class ACER(ReplayLearner[ActorActionCritic]):
    """Each new rollout is learned from at once, and followed by --replay-ratio updates from the memory."""

    make_policy = ActorActionCritic
    memory_depends_on = (*ReplayLearner.memory_depends_on, "t_max")

    def __init__(
        self, policy: ActorActionCritic, target: ActorActionCritic, make_actor: Callable[[str], Actor]
    ) -> None:
        super().__init__(policy, target, make_actor)
        self.memory = Segments(self.settings.buffer_size, self.settings.t_max)
        self.ring, self.steps_per_row = self.memory.ring, self.settings.t_max
        self._newest: tuple[Rollout, Tensor]

    def update(self, progress: Progress) -> Update:
        if self.replays_due < 1:
            steps = self.gather(progress)
            return replace(self.loss(*self._newest), steps=steps)
        self.replays_due -= 1
        *columns, behaviour = self.memory.sample(self.settings.batch_size, self.actor.device)
        return self.loss(Rollout(*columns), behaviour)

    @torch.no_grad()
    def remember(self, progress: Progress) -> int:
        rollout, states = self.policy.rollout_and_states(self.actor, self.settings.t_max)
        self.policy.absorb_rewards(rollout)
        behaviour = self.policy.probabilities(states, self.policy.legal_at(rollout))
        self._newest = rollout, behaviour.unflatten(0, rollout.valid.shape)
        self.memory.add(*rollout, self._newest[1])
        return int(rollout.valid.sum())

    def loss(self, rollout: Rollout, behaviour: Tensor) -> Update:
        """−z · π + value_coef · (Q(a) − Qʳᵉᵗ)² − entropy_coef · entropy. `behaviour` is μ, [T, N, A]."""
        settings, policy, valid = self.settings, self.policy, rollout.valid
        rollout = rollout._replace(rewards=policy.replayed_rewards(rollout.rewards))
        everything = torch.ones_like(rollout.starts)
        states, critic_states = policy.unroll(rollout, everything)
        all_probabilities = policy.probabilities(states, policy.legal_at(rollout, everything)).unflatten(
            0, everything.shape
        )
        action_values = policy.critic(features(critic_states)).unflatten(0, everything.shape)
        probabilities = all_probabilities[:-1][valid]
        taken = action_values[:-1].gather(2, rollout.actions[..., None]).squeeze(2)

        with torch.no_grad():
            values = (all_probabilities * action_values).sum(2)
            ratios = (all_probabilities[:-1] / behaviour).gather(2, rollout.actions[..., None]).squeeze(2)
            discounts = ~rollout.terminated * settings.gamma**rollout.durations
            traces = settings.ld * valid * ratios.clamp(max=1)
            returns = retrace(rollout.rewards, discounts, traces, taken, values[1:])
            advantages, gains = (action_values - values[..., None])[:-1][valid], (returns - values[:-1])[valid]
            gradient = policy_gradient(
                probabilities, behaviour[valid], advantages, rollout.actions[valid], gains, settings.truncation
            )
            if settings.trust_region:
                averaged_states, _ = self.target.encoder.unroll(rollout, rollout.starts)
                average = self.target.probabilities(averaged_states, policy.legal_at(rollout, rollout.starts))
                gradient = within_trust_region(gradient, probabilities, average, settings.trust_region)

        segments, entropies = valid.shape[1], -(probabilities * probabilities.log()).sum(1)
        losses = {
            "policy": -(gradient * probabilities).sum() / segments,
            "value": (taken - returns)[valid].square().sum() / segments,
            "entropy": entropies.sum() / segments,
        }
        update = weighted_sum(losses, 0, value=settings.value_coef, entropy=-settings.entropy_coef)
        return update.with_means(entropy=entropies, value=values[:-1][valid])
