"""Soft actor-critic (Haarnoja et al., 2018), with a tuned temperature."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from ps.messages import Progress
from worker.actor import Actor
from worker.algorithms.base import Policy, Update, weighted_sum
from worker.algorithms.parts.replay import ReplayLearner, Ring
from worker.algorithms.sac.critics import TwinCritics
from worker.config.settings import Settings
from worker.envs.task import Task
from worker.nets.layers import dense, dense_stack, features, near_zero
from worker.nets.precision import low_precision
from worker.rollouts import Observation, Steps

_LOG_STD_RANGE = (-10.0, 2.0)
_FIRST_TEMPERATURE = 0.2
_SECONDS_BETWEEN_REPORTS = 10.0


def squash(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The action tanh(u) for u = mean + std · noise, and its log-density log N(u) − Σ log(1 − tanh² u)."""
    raw = mean + log_std.exp() * noise
    log_normal = -noise.square() / 2 - log_std - math.log(2 * math.pi) / 2
    log_slope = 2 * (math.log(2) - raw - softplus(-2 * raw))
    return raw.tanh(), (log_normal - log_slope).sum(1)


class SoftActorCritic(Policy):
    """The critics train the encoder, and the actor only reads it.

    With --separate-critic the encoder is the actor's, and the critics read the observation itself.
    """

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        width = math.prod(self.encoder.shape)
        output = dense(settings.dim, 2 * task.action_size, near_zero)
        self.actor = dense_stack(width, [settings.dim], settings.activation).append(output)
        inputs = math.prod(task.image_shape) + task.vector_size if settings.separate_critic else width
        self.critics = TwinCritics(inputs + task.action_size, settings.dim, settings.bfloat16)
        self.log_temperature = nn.Parameter(torch.tensor([math.log(_FIRST_TEMPERATURE)]))

    def critic_states(self, observation: Observation) -> Tensor:
        if self.settings.separate_critic:
            return torch.cat([part.flatten(1) for part in self.encoder.normalised(observation)], 1)
        return features(self.encoder.perceive(observation))

    def sample(self, states: Tensor) -> tuple[Tensor, Tensor]:
        hidden, activation, output = self.actor
        with low_precision(self.settings.bfloat16 and self.training, states):
            states = hidden(features(states))
        mean, log_std = output(activation(states.float())).chunk(2, 1)
        return squash(mean, log_std.clamp(*_LOG_STD_RANGE), torch.randn_like(mean))

    def sample_among(self, states: Tensor, legal: Tensor | None) -> Tensor:
        return self.sample(states)[0]

    def greedy(self, states: Tensor) -> Tensor:
        return self.actor(features(states))[:, : self.task.action_size].tanh()


class SAC(ReplayLearner[SoftActorCritic]):
    """Rollouts only fill the memory, and each is followed by --replay-ratio updates from it."""

    make_policy = SoftActorCritic

    def __init__(self, policy: SoftActorCritic, target: SoftActorCritic, make_actor: Callable[[str], Actor]) -> None:
        super().__init__(policy, target, make_actor)
        self.memory = Ring(self.settings.buffer_size)

    def update(self, progress: Progress) -> Update:
        steps, report_at = 0, time.monotonic() + _SECONDS_BETWEEN_REPORTS
        while self.replays_due < 1:
            if time.monotonic() > report_at:  # A slow environment's warm-up must not look like a stall.
                return Update(None, steps, {})
            steps += self.gather(progress)
        self.replays_due -= 1
        columns = (column.to(self.actor.device) for column in self.memory.sample(self.settings.batch_size))
        image, vector, next_image, next_vector, actions, rewards, durations, terminated = columns
        transitions = Steps(actions, rewards, durations, terminated, Observation(next_image, next_vector))
        return replace(self.loss(Observation(image, vector), transitions), steps=steps)

    def remember(self, progress: Progress) -> int:
        def choose(states: Tensor, _: Tensor) -> Tensor:
            if progress.step < self.settings.learning_starts and not self.can_replay:
                return torch.empty(len(states), self.policy.task.action_size).uniform_(-1, 1)
            return self.policy.sample(states)[0]

        rollout = self.actor.rollout(self.settings.t_max, choose)
        valid = rollout.valid.nonzero(as_tuple=True)
        before, (*outcome, after) = rollout.observations[valid], rollout.steps(*valid)
        self.memory.add([before.image, before.vector, after.image, after.vector, *outcome])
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
