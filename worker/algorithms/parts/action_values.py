"""What Q and VPN share: ε-greedy acting, and returns that bootstrap from a target network."""

import math
from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import huber_loss, mse_loss

from ps.messages import Follower, Progress
from worker.actor import Actor
from worker.algorithms.base import Learner, Policy, Update, options_of
from worker.algorithms.parts.value_options import ActionValueOptions, ExplorationOptions
from worker.envs.task import Task
from worker.nets.distributions import EXCLUDED
from worker.nets.precision import low_precision
from worker.returns import rollout_returns
from worker.rollouts import Observation, Rollout
from worker.settings import Settings
from worker.training.schedules import paced_step
from worker.training.vectors import WEIGHTS

huber = partial(huber_loss, reduction="sum")


class ActionValuePolicy(Policy):
    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        self.options: Any = options_of(settings)

    @abstractmethod
    def action_values(self, states: Tensor, legal: Tensor | None = None) -> Tensor:
        """[N, A]. That of an action which is not `legal` never is the largest."""

    def greedy(self, states: Tensor) -> Tensor:
        return self.greedy_among(states, None)

    def greedy_among(self, states: Tensor, legal: Tensor | None) -> Tensor:
        return self.action_values(states, legal).argmax(1)

    def q_values_at(self, observation: Observation, states: Tensor, actions: Tensor | None = None) -> Tensor:
        return self.action_values(states, self.task.legal(observation.vector))

    def error(self, predicted: Tensor, targets: Tensor) -> Tensor:
        """Summed. Huber's loss, as in the paper, would cap a rare large penalty, so scaled rewards get the square."""
        if self.reward_normaliser:
            return mse_loss(predicted, targets, reduction="sum") / 2
        return huber(predicted, targets)

    def precision(self, states: Tensor) -> AbstractContextManager:
        return low_precision(self.settings.bfloat16 and self.training, states)


def epsilons_at(settings: Settings, progress: Progress, count: int) -> Tensor:
    """For each of that many environments."""
    options: ExplorationOptions = options_of(settings)
    step = paced_step(settings, progress.step, progress.seconds, options.eps_step)
    return torch.tensor([options.epsilon(step, (row + 0.5) / count) for row in range(count)])


def epsilon_greedy(policy: Policy, actor: Actor, progress: Progress, states: Tensor) -> Tensor:
    """An action for each of the actor's environments."""
    greedy, epsilons = (
        policy.greedy_among(states, actor.legal).cpu(),
        epsilons_at(policy.settings, progress, len(states)),
    )
    return actor.random_actions().where(torch.rand(len(states)) < epsilons, greedy)


V = TypeVar("V", bound=ActionValuePolicy)


class ActionValueLearner(Learner[V]):
    options: ActionValueOptions

    def __init__(self, policy: V, target: V, make_actor: Callable[[str], Actor]) -> None:
        super().__init__(policy, target, make_actor)
        self.epsilons = torch.tensor(self.options.eps)
        """Each environment's share of random actions in the latest rollout."""
        self._target_memory: Tensor | None = None
        self._planned: Tensor | None = None
        """Greedy actions for the next rollout's first step, or −1 where none is known."""
        self._acted_on: list[Tensor] = []
        """The action values that acting has found, [N, A] for each of the rollout's latest steps."""

    @staticmethod
    def target_rule(settings: Settings) -> Follower | None:
        period = options_of(settings).sync
        return Follower(WEIGHTS, period=period) if period else None

    @abstractmethod
    def loss(self, batch: Rollout) -> Update: ...

    def update(self, progress: Progress) -> Update:
        self.epsilons = epsilons_at(self.settings, progress, self.actor.envs.count)
        rollout = self.actor.rollout(self.settings.t_max, self._explore)
        self.policy.absorb_rewards(rollout)
        return self.loss(self.policy.with_scaled_rewards(rollout)).with_metrics({"train/epsilon": self.epsilons.mean()})

    @torch.no_grad()
    def gaps(self, rollout: Rollout) -> Tensor:
        """max Q(s, ·) − Q(s, o) for each step, [T, N]. Call it before `returns`, which uses up what acting found."""
        values = rollout.rewards.new_zeros(*rollout.starts.shape, self.policy.task.action_size)
        unknown = rollout.starts.clone()
        if self._acted_on:
            known = slice(-1 - len(self._acted_on), -1)
            values[known], unknown[known] = torch.stack(self._acted_on), False
        if unknown.any():
            states, _ = self.policy.encoder.unroll(rollout, unknown)
            values[unknown] = self.policy.action_values(states, self.policy.task.legal(rollout.vectors[unknown]))
        values = values[:-1]
        # An option that the plan pruned counts as the worst that it kept.
        worst = values.masked_fill(values < EXCLUDED / 2, math.inf).amin(2)
        taken = values.gather(2, rollout.actions[..., None])[..., 0].maximum(worst)
        return (values.amax(2) - taken).where(rollout.valid, 0)

    @torch.no_grad()
    def returns(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """Call it once per rollout, in order: the target network carries a memory of its own."""
        if self._target_memory is not None and self.target is not self.policy:
            rollout = rollout._replace(memory=self._target_memory)
        bootstraps = rollout.bootstraps(self.settings.ld)
        values, unknown = rollout.rewards.new_zeros(bootstraps.shape), bootstraps.clone()
        if self._acted_on:
            known = slice(-1 - len(self._acted_on), -1)
            values[known], unknown[known] = torch.stack(self._acted_on).amax(2), False
            self._acted_on.clear()
        states, self._target_memory = self.target.encoder.unroll(rollout, unknown)
        if len(states):
            legal = self.target.task.legal(rollout.vectors[unknown])
            values[unknown], best = self.target.action_values(states, legal).max(1)
            if self.target is self.policy:
                # The last bootstrap has planned the next step already. With short rollouts that halves the planning.
                self._planned = torch.full_like(unknown, -1, dtype=torch.long).masked_scatter(unknown, best)[-1].cpu()
        return rollout_returns(rollout, values[bootstraps], self.settings.gamma, self.settings.ld)

    def _explore(self, states: Tensor, playing: Tensor) -> Tensor:
        explores = ~playing | (torch.rand(playing.shape) < self.epsilons)
        greedy = self._greedy(states, ~explores)
        return self.actor.random_actions().where(explores, greedy)

    def _greedy(self, states: Tensor, wanted: Tensor) -> Tensor:
        legal, planned, self._planned = self.actor.legal, self._planned, None
        if planned is None and self.target is self.policy and self.settings.ld < 1:
            # The returns will need every state's value, from these same weights.
            self._acted_on.append(self.policy.action_values(states, legal))
            return self._acted_on[-1].argmax(1).cpu()
        actions = torch.full(wanted.shape, -1) if planned is None else planned
        if (unplanned := wanted & (actions < 0)).any():
            own = None if legal is None else legal[unplanned]
            actions[unplanned] = self.policy.greedy_among(states[unplanned], own).cpu()
        return actions
