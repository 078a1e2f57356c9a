"""PPO with one more loss term: launch -e Pendulum-v1 -a calmer:Calmer --alg-arg weight=0.3"""

from dataclasses import dataclass

from worker.algorithms import PPO
from worker.algorithms.base import Update
from worker.algorithms.ppo.config import PPOOptions
from worker.algorithms.ppo.experience import Minibatch
from worker.common.errors import InputError


class Calmer(PPO):
    """It has PPO's flags, defaults and presets, and prefers small continuous actions."""

    @dataclass
    class Options(PPOOptions):
        weight: float = 0.1

    options: Options

    def loss(self, batch: Minibatch) -> Update:
        if self.policy.task.actions.choices:
            raise InputError("Calmer is for continuous actions")
        effort = self.predict(batch).distribution.mean.square().mean()
        return super().loss(batch).plus(effort=self.options.weight * effort)
