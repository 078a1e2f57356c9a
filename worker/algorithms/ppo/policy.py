"""PPO's networks."""

from torch import Tensor, nn

from worker.algorithms.parts.actor_critic import ActorCritic
from worker.config.settings import Settings
from worker.envs.task import Task
from worker.nets.layers import features, orthogonal


class ProximalActorCritic(ActorCritic):
    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        if ":" not in settings.model:  # A user's encoder has its own initialisation.
            for encoder in filter(None, (self.encoder, self.critic_encoder)):
                for layer in encoder.body.modules():
                    if isinstance(layer, nn.Linear | nn.Conv2d):
                        orthogonal(layer.weight)

    def outputs(self, states: Tensor) -> Tensor:
        """A Gaussian's means are not squashed: at a bound, tanh has no slope left by which to leave it."""
        return self.actor(features(states))
