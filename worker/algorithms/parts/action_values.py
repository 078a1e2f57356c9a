"""What Q and VPN share: ε-greedy acting, and returns that bootstrap from a target network."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from ps.messages import Follower, Progress
from worker.actor import Actor
from worker.algorithms.base import Learner, Policy, Update
from worker.config.settings import Settings
from worker.returns import rollout_returns
from worker.rollouts import Rollout
from worker.training.schedules import epsilon
from worker.training.vectors import WEIGHTS

huber = partial(huber_loss, reduction="sum")


class ActionValuePolicy(Policy):
    @abstractmethod
    def action_values(self, states: Tensor, legal: Tensor | None = None) -> Tensor:
        """[N, A]. That of an action which is not `legal` never is the largest."""

    def greedy(self, states: Tensor) -> Tensor:
        return self.greedy_among(states, None)

    def greedy_among(self, states: Tensor, legal: Tensor | None) -> Tensor:
        return self.action_values(states, legal).argmax(1)

    def intended_options(self, state: Tensor) -> list[int]:
        """From one state on, if the policy plans."""
        return []


V = TypeVar("V", bound=ActionValuePolicy)


class ActionValueLearner(Learner[V]):
    def __init__(self, policy: V, target: V, make_actor: Callable[[str], Actor]) -> None:
        super().__init__(policy, target, make_actor)
        self._target_memory: Tensor | None = None
        self._planned: Tensor | None = None
        """Greedy actions for the next rollout's first step, or −1 where none is known."""

    @staticmethod
    def target_rule(settings: Settings) -> Follower | None:
        return Follower(WEIGHTS, period=settings.sync) if settings.sync else None

    @abstractmethod
    def loss(self, rollout: Rollout) -> Update: ...

    def update(self, progress: Progress) -> Update:
        share = epsilon(self.settings, progress.step)
        rollout = self.actor.rollout(self.settings.t_max, partial(self._explore, share))
        self.policy.absorb_rewards(rollout)
        return self.loss(self.policy.with_scaled_rewards(rollout)).with_metrics({"train/epsilon": share})

    @torch.no_grad()
    def returns(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """Call it once per rollout, in order: the target network carries a memory of its own."""
        if self._target_memory is not None and self.target is not self.policy:
            rollout = rollout._replace(memory=self._target_memory)
        bootstraps = rollout.bootstraps(self.settings.ld)
        states, self._target_memory = self.target.encoder.unroll(rollout, bootstraps)
        if not len(states):
            return rollout_returns(rollout, states.new_zeros(0), self.settings.gamma, self.settings.ld)
        legal = self.target.task.legal(rollout.vectors[bootstraps])
        values, best = self.target.action_values(states, legal).max(1)
        if self.target is self.policy:
            # The last bootstrap has planned the next step already. With short rollouts that halves the planning.
            self._planned = torch.full_like(bootstraps, -1, dtype=torch.long).masked_scatter(bootstraps, best)[-1].cpu()
        return rollout_returns(rollout, values, self.settings.gamma, self.settings.ld)

    def _explore(self, share: float, states: Tensor, playing: Tensor) -> Tensor:
        actions = torch.full(playing.shape, -1) if self._planned is None else self._planned
        self._planned = None
        explores = ~playing | (torch.rand(playing.shape) < share)
        if (unplanned := ~explores & (actions < 0)).any():
            legal = self.actor.legal
            actions[unplanned] = self.policy.greedy_among(
                states[unplanned], None if legal is None else legal[unplanned]
            ).cpu()
        return self.actor.random_actions().where(explores, actions)
