"""A round's optimiser steps, whether the experience is in this process or spread over the workers."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from ps.messages import Metrics, Vectors
from ps.wire import sendable
from worker.algorithms.parts.actor_critic import ActorCritic
from worker.algorithms.parts.advantage_scale import pooled_variance, remembered
from worker.algorithms.ppo.experience import CURVES, Estimate, Gradient, Standardiser
from worker.training.optimisers import update_rule
from worker.training.vectors import BUFFERS, WEIGHTS


class Source(Protocol):
    rows: int

    def estimate(self) -> Estimate: ...

    def gradient(self, rows: np.ndarray, standardise: Standardiser) -> Gradient: ...


@sendable
class Optimiser(NamedTuple):
    """The update rule's statistics, and the steps that it has made."""

    slots: list[Tensor]
    steps: int
    variances: list[float]
    """Of the latest rounds' advantages, in the task's own unit."""


@sendable
class Learned(NamedTuple):
    vectors: Vectors
    optimiser: Optimiser
    metrics: Metrics


def run_epochs(
    source: Source,
    policy: ActorCritic,
    vectors: Vectors,
    optimiser: Optimiser,
    lr: float,
    seed: int,
    beat: Callable[[], None],
) -> Learned:
    """Changes the policy's `vectors` in place. A gradient that is not finite spoils the weights, and ends it."""
    settings, rng, weights = policy.settings, np.random.default_rng(seed), vectors[WEIGHTS]
    rule = update_rule(settings, [weight.shape for weight in policy.parameters()])
    slots, count = [slot.to(weights.device, copy=True) for slot in optimiser.slots], optimiser.steps
    row_length = settings.t_max if policy.encoder.is_recurrent else 1
    minibatches = min(max(1, round(source.rows * row_length / settings.batch_size)), source.rows)
    totals, steps, norms = np.zeros(len(CURVES)), 0, 0.0

    unit = policy.reward_normaliser.scale() if policy.reward_normaliser else 1.0

    def standardiser(estimate: Estimate) -> Standardiser:
        earlier = [variance / unit**2 for variance in optimiser.variances] if unit else []
        return Standardiser(estimate.mean, pooled_variance(earlier, estimate.variance) ** 0.5)

    standardise = standardiser(first := source.estimate())
    for epoch in range(settings.update_epochs):
        if epoch and settings.separate_critic:  # Fresh advantages, where they cost little.
            standardise = standardiser(source.estimate())
        for rows in np.array_split(rng.permutation(source.rows), minibatches):
            beat()
            gradient = source.gradient(rows, standardise)
            if not gradient.steps:
                continue
            norm = math.sqrt(gradient.vector.dot(gradient.vector)) / gradient.steps
            if not math.isfinite(norm):
                return Learned({WEIGHTS: weights.fill_(math.nan).cpu()}, optimiser, {})
            count += 1
            scale = min(1.0, settings.max_grad_norm / (norm + 1e-12)) / gradient.steps
            rule.apply(weights, gradient.vector.mul_(scale), slots, lr, count)
            totals, steps, norms = totals + gradient.totals, steps + gradient.steps, norms + norm * gradient.steps

    if not steps:  # Every worker has lost its rollout.
        return Learned({}, optimiser, {})
    metrics: Metrics = {name: (float(total), steps) for name, total in zip(CURVES, totals, strict=True)}
    metrics["train/gradient_norm"] = (norms, steps)
    metrics["train/explained_variance"] = (first.explained_variance, 1)
    metrics["train/value"] = (first.returns - first.advantages, first.steps)
    learned = {name: vectors[name].cpu() for name in (WEIGHTS, BUFFERS) if name in vectors}
    variances = remembered(optimiser.variances, first.variance * unit**2)
    return Learned(learned, Optimiser([slot.cpu() for slot in slots], count, variances), metrics)
