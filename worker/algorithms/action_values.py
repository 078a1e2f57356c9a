"""What Q and VPN share: ε-greedy acting, and returns that bootstrap from a target network."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from ps.messages import Progress
from worker.actor import Actor
from worker.algorithms.base import Learner, Policy, Update
from worker.returns import rollout_returns
from worker.rollouts import Rollout
from worker.schedules import epsilon

huber = partial(huber_loss, reduction="sum")


class ActionValuePolicy(Policy):
    @abstractmethod
    def action_values(self, states: Tensor) -> Tensor:
        """[N, A]"""

    def greedy(self, states: Tensor) -> Tensor:
        return self.action_values(states).argmax(1)


V = TypeVar("V", bound=ActionValuePolicy)


class ActionValueLearner(Learner[V]):
    uses_target = True

    def __init__(self, policy: V, target: V, make_actor: Callable[[str], Actor]) -> None:
        super().__init__(policy, target, make_actor)
        self._target_memory: Tensor | None = None

    @abstractmethod
    def loss(self, rollout: Rollout) -> Update: ...

    def update(self, progress: Progress) -> Update:
        share = epsilon(self.settings, progress.step)
        update = self.loss(self.actor.rollout(self.settings.t_max, partial(self._explore, share)))
        return replace(update, metrics=update.metrics | {"train/epsilon": share})

    @torch.no_grad()
    def returns(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """Call it once per rollout, in order: the target network carries a memory of its own."""
        if self._target_memory is not None and self.target is not self.policy:
            rollout = rollout._replace(memory=self._target_memory)
        states, self._target_memory = self.target.encoder.unroll(rollout, rollout.bootstraps(self.settings.ld))
        values = self.target.action_values(states).amax(1) if len(states) else states.new_zeros(0)
        return rollout_returns(rollout, values, self.settings.gamma, self.settings.ld)

    def _explore(self, share: float, states: Tensor, playing: Tensor) -> Tensor:
        actions = torch.randint(self.policy.task.action_size, playing.shape)
        exploits = playing & (torch.rand(playing.shape) >= share)
        if exploits.any():
            actions[exploits] = self.policy.greedy(states[exploits]).cpu()
        return actions
