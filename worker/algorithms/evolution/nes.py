"""Natural evolution strategies with a fixed spread, as in Salimans et al. (2017)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ps.wire import sendable
from worker.algorithms.evolution.config import NESOptions
from worker.algorithms.evolution.population import Evolution, Scores
from worker.algorithms.rounds import Job, JobContext, WorkerPool
from worker.training.vectors import WEIGHTS

_SMALLEST_LAYER_SCALE = 0.05


@sendable
@dataclass(frozen=True)
class Perturbations(Job):
    noises: Sequence[tuple[int, int]]
    """The seed and the sign of each."""


def centred_ranks(fitness: np.ndarray) -> np.ndarray:
    """From −½ for the worst to ½ for the best. Equal scores share their mean rank, and so pull no way."""
    _, group, sizes = np.unique(fitness, return_inverse=True, return_counts=True)
    return (sizes.cumsum() - (sizes + 1) / 2)[group] / (len(fitness) - 1) - 0.5


class NES(Evolution):
    Options = NESOptions
    options: NESOptions

    def round(self, workers: WorkerPool) -> None:
        """The gradient is −Σ uᵢ εᵢ / (n σ), over mirrored pairs ±ε with utilities u."""
        options = self.options
        seeds = [self.seed("noise", pair) for pair in range(options.pop_size // 2)]
        groups = self.groups([(seed, sign) for seed in seeds for sign in (1, -1)])
        jobs = [Perturbations(self.seed("instances"), group) for group in groups]
        fitness, changes, steps, metrics = self.score_all(workers, jobs)
        utilities = centred_ranks(fitness) if options.fitness == "rank" else fitness
        gradient = torch.zeros_like(self.vectors[WEIGHTS])
        for seed, (plus, minus) in zip(seeds, utilities.reshape(-1, 2).tolist(), strict=True):
            gradient -= self.noise(seed) * ((plus - minus) / (len(fitness) * options.sigma))
        workers.apply_gradient(gradient, changes, steps, metrics)
        self.generation += 1

    def work(self, job: Perturbations, context: JobContext) -> Scores:
        noises = torch.stack([sign * self.noise(seed) for seed, sign in job.noises])
        return self.score(self.vectors[WEIGHTS] + self.options.sigma * noises, job.seed, context)

    def noise(self, seed: int) -> Tensor:
        """Drawn by NumPy, whose stream is the same on every host and device."""
        weights = self.vectors[WEIGHTS]
        noise = torch.from_numpy(np.random.default_rng(seed).standard_normal(len(weights), np.float32)).to(weights)
        if self.options.noise == "layer":
            sizes = [sum(p.numel() for p in layer.parameters(recurse=False)) for layer in self.policy.modules()]
            for own_noise, own in zip(noise.split(sizes), weights.split(sizes), strict=True):
                own_noise *= own.square().mean().sqrt().clamp(min=_SMALLEST_LAYER_SCALE)
        return noise
