"""The networks that the actor-critics share."""

import math

from torch import Tensor

from worker.algorithms.parts.direct import StochasticPolicy
from worker.config.settings import Settings
from worker.envs.task import Task
from worker.nets.encoder import Encoder
from worker.nets.layers import Init, dense, features, unit_norm
from worker.rollouts import Rollout


class ActorCritic(StochasticPolicy):
    """On a shared encoder, a critic with large returns to fit inflates the features, which saturates the policy.

    --separate-critic and --normalize-rewards each prevent that.
    """

    def __init__(self, task: Task, settings: Settings, values: int = 1, init: Init = unit_norm) -> None:
        super().__init__(task, settings)
        self.critic = dense(math.prod(self.encoder.shape), values, init)
        self.critic_encoder = Encoder(task, settings) if settings.separate_critic else None
        if self.critic_encoder:
            self.critic_encoder.normalisers = self.encoder.normalisers

    def unroll(self, rollout: Rollout, wanted: Tensor) -> tuple[Tensor, Tensor]:
        """The actor's and the critic's states of the observations that `wanted` marks."""
        states, _ = self.encoder.unroll(rollout, wanted)
        return states, self.critic_encoder.unroll(rollout, wanted)[0] if self.critic_encoder else states

    def value(self, critic_states: Tensor) -> Tensor:
        return self.critic(features(critic_states)).squeeze(1)
