"""PPO's networks."""

from torch import nn

from worker.algorithms.parts.actor_critic import ActorCritic
from worker.common.errors import InputError
from worker.envs.task import Task
from worker.nets.layers import orthogonal
from worker.settings import Settings


class PPONetwork(ActorCritic):
    squashes_means = False  # At a bound, tanh has no slope left by which to leave it.

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        if type(self).distribution is not ActorCritic.distribution:  # The loss never has the states that it takes.
            raise InputError("--alg: PPO's network must override `outputs` or `distribution_of`, not `distribution`")
        if ":" not in settings.model:  # A user's encoder has its own initialisation.
            for encoder in filter(None, (self.encoder, self.critic_encoder)):
                for layer in encoder.body.modules():
                    if isinstance(layer, nn.Linear | nn.Conv2d):
                        orthogonal(layer.weight)
