"""A round's optimiser steps, whether the experience is in this process or spread over the workers."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from ps.messages import Metrics, Vectors, merge_metrics
from ps.wire import sendable
from worker.algorithms.base import update_rules_of
from worker.algorithms.parts.actor_critic import ActorCritic
from worker.algorithms.parts.advantage_scale import pooled_variance, remembered
from worker.algorithms.ppo.config import PPOOptions
from worker.algorithms.ppo.experience import Estimate, Gradient, Standardiser
from worker.algorithms.ppo.steering import factor_of_each_weight, next_lr_factor
from worker.training.update_rules import Rates, UpdateRules
from worker.training.vectors import WEIGHTS, buffers_in


class Source(Protocol):
    rows: int

    def estimate(self) -> Estimate: ...

    def gradient(self, rows: np.ndarray, standardise: Standardiser) -> Gradient: ...


@sendable
class OptimiserState(NamedTuple):
    slots: list[Tensor]
    """The update rule's statistics."""
    steps: int
    variances: list[float]
    """Of the latest rounds' advantages, in the task's own unit."""
    lr_factor: float = 1.0
    """On the policy's learning rate, for --target-kl."""


@sendable
class Learned(NamedTuple):
    vectors: Vectors
    state: OptimiserState
    metrics: Metrics


class RoundOptimiser:
    """Changes the weights in place, with its own copy of the statistics."""

    def __init__(self, policy: ActorCritic, weights: Tensor, rules: UpdateRules, state: OptimiserState, lr: Rates):
        self.weights, self.rule, self.lr, self._rules = weights, rules.rule, lr, rules
        self.slots, self.count = [slot.to(weights.device, copy=True) for slot in state.slots], state.steps
        self.factors, self._is_steered = factor_of_each_weight(policy, state.lr_factor), state.lr_factor != 1

    def step(self, gradient: Tensor) -> None:
        self.count += 1
        before = self.weights.clone() if self._is_steered else None
        self.rule.apply(self.weights, gradient, self.slots, self._rules.rates_for(gradient, self.lr), self.count)
        if before is not None:
            self.weights.lerp_(before, 1 - self.factors)  # Scaling a step is scaling its learning rate.


class Epochs:
    def __init__(self, policy: ActorCritic, vectors: Vectors, options: PPOOptions) -> None:
        self.policy, self._vectors, self.options = policy, vectors, options
        self.rules = update_rules_of(policy)

    def run(self, source: Source, state: OptimiserState, lr: Rates, seed: int, beat: Callable[[], None]) -> Learned:
        """Changes the policy's vectors in place. A gradient that is not finite spoils the weights, and ends it."""
        policy, options, weights = self.policy, self.options, self._vectors[WEIGHTS]
        row_length = policy.settings.t_max if policy.encoder.is_recurrent else 1
        minibatches = min(max(1, round(source.rows * row_length / options.batch_size)), source.rows)
        bounds = np.cumsum([0, *map(len, np.array_split(np.arange(source.rows), minibatches))])
        unit = policy.reward_normaliser.scale() if policy.reward_normaliser else 1.0
        earlier = [variance / unit**2 for variance in state.variances] if unit else []
        rng, metrics = np.random.default_rng(seed), Metrics()
        factor = state.lr_factor if options.target_kl else 1.0
        optimiser = RoundOptimiser(policy, weights, self.rules, state._replace(lr_factor=factor), lr)

        first = estimate = source.estimate()
        for epoch in range(options.update_epochs):
            if epoch and options.separate_critic:  # Fresh advantages, where they cost little.
                estimate = source.estimate()
            standardise = Standardiser(estimate.mean, pooled_variance(earlier, estimate.variance) ** 0.5)
            if (own := self.epoch(source, rng.permutation(source.rows), bounds, standardise, optimiser, beat)) is None:
                return Learned({WEIGHTS: weights.fill_(math.nan).cpu()}, state, {})
            merge_metrics(metrics, own)

        if not metrics:  # Every worker has lost its rollout.
            return Learned({}, state, {})
        metrics["train/explained_variance"] = (first.explained_variance, 1)
        metrics["train/value"] = (first.returns - first.advantages, first.steps)
        learned = {name: self._vectors[name].cpu() for name in (WEIGHTS, *buffers_in(self._vectors))}
        variances = remembered(state.variances, first.variance * unit**2)
        if options.target_kl and "train/kl" in metrics:
            # The target follows the schedule, which the steering would otherwise undo.
            share = ((lr[0] if isinstance(lr, tuple) else lr) or 0.0) / policy.settings.lr
            metrics["train/lr_factor"], (total, weight) = (factor, 1), metrics["train/kl"]
            factor = next_lr_factor(factor, total / weight, share * options.target_kl)
        slots = [slot.cpu() for slot in optimiser.slots]
        return Learned(learned, OptimiserState(slots, optimiser.count, variances, factor), metrics)

    def epoch(
        self,
        source: Source,
        order: np.ndarray,
        bounds: np.ndarray,
        standardise: Standardiser,
        optimiser: RoundOptimiser,
        beat: Callable[[], None],
    ) -> Metrics | None:
        """One step for each stretch of the rows in this `order`. None if a gradient is not finite."""
        metrics = Metrics()
        for first, end in itertools.pairwise(bounds):
            beat()
            gradient, steps, own_metrics = source.gradient(order[first:end], standardise)
            if not steps:
                continue
            norm = math.sqrt(gradient.dot(gradient)) / steps
            if not math.isfinite(norm):
                return None
            optimiser.step(gradient.mul_(min(1.0, self.policy.settings.max_grad_norm / (norm + 1e-12)) / steps))
            merge_metrics(metrics, own_metrics | {"train/gradient_norm": (norm * steps, steps)})
        return metrics
