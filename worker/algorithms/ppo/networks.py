"""PPO's networks."""

from torch import nn

from worker.algorithms.parts.actor_critic import ActorCritic
from worker.envs.task import Task
from worker.nets.layers import orthogonal
from worker.settings import Settings


class PPONetwork(ActorCritic):
    squashes_means = False  # At a bound, tanh has no slope left by which to leave it.

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        if ":" not in settings.model:  # A user's encoder has its own initialisation.
            for encoder in filter(None, (self.encoder, self.critic_encoder)):
                for layer in encoder.body.modules():
                    if isinstance(layer, nn.Linear | nn.Conv2d):
                        orthogonal(layer.weight)
