"""Sharing a minibatch's gradient among the workers, each on the rollout that it has kept."""

import itertools
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from ps.messages import Metrics, Vectors, merge_metrics
from ps.wire import sendable
from worker.algorithms.parts.actor_critic import ActorCritic
from worker.algorithms.ppo.config import PPOOptions
from worker.algorithms.ppo.experience import Estimate, Gradient, Standardiser
from worker.algorithms.rounds import Job, WorkerPool
from worker.envs.task import Task
from worker.rollouts import Observation
from worker.training.vectors import WEIGHTS, buffers_in, mean_of

# What a core could multiply in the time that a call takes, and that sending a weight there and back takes.
_PRODUCTS_PER_CALL, _PRODUCTS_PER_WEIGHT = 30_000_000, 200
_MOST_BYTES_TO_COPY, _MOST_BYTES_FOR_ONE_GPU = 16_000_000, 1_000_000_000


@dataclass(frozen=True)
class WithVectors(Job):
    """Within a round the servers keep the weights that it began with, so the job brings the current ones."""

    vectors: Vectors
    pulls: ClassVar[bool] = False


@sendable
@dataclass(frozen=True)
class EstimateAdvantages(WithVectors):
    pass


@sendable
@dataclass(frozen=True)
class Differentiate(WithVectors):
    rows: np.ndarray
    standardise: Standardiser


def is_small_rollout(task: Task, options: PPOOptions) -> bool:
    """Small enough to send and to copy. A larger one stays with the workers that gathered it."""
    return options.rollout_steps * task.observation_bytes <= _MOST_BYTES_TO_COPY


@torch.no_grad()
def is_worth_sharing(policy: ActorCritic, options: PPOOptions) -> bool:
    """A small network's gradient takes less time than asking for it. Convolutions use each weight many times."""
    if policy.settings.gpu:  # There a minibatch takes less time than its weights and its gradient take to travel.
        return options.rollout_steps * policy.task.observation_bytes > _MOST_BYTES_FOR_ONE_GPU
    if not is_small_rollout(policy.task, options):
        return True
    weights = sum(weight.numel() for weight in policy.parameters())
    products = [weights]
    hooks = [
        layer.register_forward_hook(lambda own, _, output: products.append(output.numel() * own.weight[0].numel()))
        for layer in policy.encoder.modules()
        if isinstance(layer, nn.Conv2d)
    ]
    blank = Observation(torch.zeros(1, *policy.task.image_shape), torch.zeros(1, policy.task.vector_size))
    policy.encoder(blank, policy.encoder.blank_memory(1, blank.vector.device))
    for hook in hooks:
        hook.remove()
    return sum(products) * options.batch_size >= _PRODUCTS_PER_CALL + _PRODUCTS_PER_WEIGHT * weights


class SharedExperience:
    """The workers' experience as if it were one. A worker that has lost its part is left out from then on."""

    def __init__(self, workers: WorkerPool, vectors: Vectors, rows: dict[str, int], seed: int) -> None:
        self._seeds = itertools.count(seed)  # Dropout must not draw the same masks for each minibatch.
        self._workers, self._vectors = workers, vectors
        ends = np.cumsum(list(rows.values())).tolist()
        self._ranges = {
            name: (end - count, end) for (name, count), end in zip(rows.items(), ends, strict=True) if count
        }
        self.rows = ends[-1]

    def estimate(self) -> Estimate:
        parts = self._ask({name: EstimateAdvantages(0, self._vectors) for name in self._ranges})
        return Estimate(*np.sum(parts or [[0] * len(Estimate._fields)], 0).tolist())

    def gradient(self, rows: np.ndarray, standardise: Standardiser) -> Gradient:
        shares = {name: rows[(first <= rows) & (rows < end)] - first for name, (first, end) in self._ranges.items()}
        current = {name: self._vectors[name] for name in (WEIGHTS, *buffers_in(self._vectors))}
        jobs = {name: (next(self._seeds), current, own, standardise) for name, own in shares.items() if len(own)}
        if not (results := self._ask({name: Differentiate(*job) for name, job in jobs.items()})):
            return Gradient(torch.zeros(0), 0, {})
        parts, buffers = zip(*results, strict=True)
        for name, vector in mean_of(buffers).items():
            self._vectors[name].copy_(vector)
        metrics: Metrics = {}
        for part in parts:
            merge_metrics(metrics, part.metrics)
        return Gradient(torch.stack([part.vector for part in parts]).sum(0), sum(part.steps for part in parts), metrics)

    def _ask(self, jobs: dict[str, Job]) -> list[Any]:
        results = self._workers.assign(jobs)
        for name in jobs.keys() - results.keys():
            del self._ranges[name]
        return list(results.values())
