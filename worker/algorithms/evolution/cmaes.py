"""CMA-ES (Hansen, 2016), through the `cma` package. The servers hold the distribution's mean."""

import math
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ps.wire import sendable
from worker.algorithms.evolution.config import CMAESOptions
from worker.algorithms.evolution.population import Evolution, Scores
from worker.algorithms.rounds import Job, JobContext, WorkerPool
from worker.run.checkpoints import State
from worker.training.vectors import WEIGHTS

MOST_WEIGHTS_FOR_FULL_COVARIANCE = 1000

# What the search has learned. Its own way to save is a pickle, which a checkpoint must not hold.
_LEARNED = {"mean", "sigma", "pc", "pc2", "countiter", "countevals", "adapt_sigma.ps"}
_LEARNED |= {"sigma_vec.scaling", "sigma_vec.is_identity"}
_LEARNED_IF_FULL = _LEARNED | {"sm.C", "sm.B", "sm.D", "sm.last_update", "sm.count_tell"}


@sendable
@dataclass(frozen=True)
class Candidates(Job):
    weights: Tensor


class CMAES(Evolution):
    takes_gradients = False
    Options = CMAESOptions

    def round(self, workers: WorkerPool) -> None:
        """Ask for candidates, tell their scores, and move the weights to the distribution's new mean."""
        weights = self.vectors[WEIGHTS]
        if not self._is_full:
            workers.notify(
                f"CMAES adapts only a diagonal covariance: the network has {len(weights):,} weights, "
                f"and a full one is kept for up to {MOST_WEIGHTS_FOR_FULL_COVARIANCE:,}."
            )
        candidates = self._ask()
        groups = (torch.from_numpy(np.stack(group)).float() for group in self.groups(candidates))
        jobs = [Candidates(self.seed("instances"), group) for group in groups]
        fitness, changes, steps, metrics = self.score_all(workers, jobs)
        self._search.tell(candidates, list(-fitness))
        changes[WEIGHTS] = torch.from_numpy(self._search.mean).float() - weights
        workers.add(changes, steps, metrics | {"train/sigma": (float(self._search.sigma), 1)})
        self.generation += 1

    def work(self, job: Candidates, context: JobContext) -> Scores:
        return self.score(job.weights, job.seed, context)

    def save(self) -> State:
        state = super().save()
        if self.generation:
            paths = _LEARNED_IF_FULL if self._is_full else _LEARNED
            state["search"] = {path: torch.tensor(np.array(attrgetter(path)(self._search))) for path in paths}
        return state

    def load(self, state: State) -> None:
        super().load(state)
        if not self.generation:
            return
        # The package finishes setting itself up during its first generation.
        self._search.tell(self._ask(), list(range(self.options.pop_size)))
        for path, saved in state["search"].items():
            owner, _, name = path.rpartition(".")
            value = saved.numpy() if saved.dim() else saved.item()
            setattr(getattr(self._search, owner) if owner else self._search, name, value)

    def _ask(self) -> list[np.ndarray]:
        self._rng = np.random.default_rng(self.seed("noise"))
        return self._search.ask()

    @property
    def _is_full(self) -> bool:
        return len(self.vectors[WEIGHTS]) <= MOST_WEIGHTS_FOR_FULL_COVARIANCE

    @cached_property
    def _search(self) -> Any:
        import cma  # It takes seconds, which the workers and the tester are spared.

        weights, size = self.vectors[WEIGHTS], self.options.pop_size
        options = {
            "popsize": size,
            "CMA_diagonal": not self._is_full,
            "seed": math.nan,
            "randn": lambda *shape: self._rng.standard_normal(shape),
            "verbose": -9,
            # The alternatives to these two carry candidates over from one generation to the next.
            "AdaptSigma": cma.sigma_adaptation.CMAAdaptSigmaCSA,
            "CMA_mirrors": 0,
            # It would change the coordinates of a narrow search, whose mean would then no longer be weights.
            "conditioncov_alleviate": False,
        }
        return cma.CMAEvolutionStrategy(weights.double().numpy(), self.options.sigma, options)
