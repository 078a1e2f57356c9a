"""What NES and CMA-ES share: workers score candidate weights, all on the same instances."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ps.messages import Metrics, Vectors
from worker.algorithms.direct import DirectPolicy
from worker.algorithms.episodes import Choose, Statistics, merged, play
from worker.algorithms.rounds import Bench, Crew, Job, Rounds
from worker.checkpoints import State
from worker.rollouts import Observation
from worker.seeds import derive_seed
from worker.vectors import WEIGHTS


class Trial(NamedTuple):
    fitness: float
    steps: int
    changes: Vectors


class Generation(NamedTuple):
    fitness: np.ndarray
    changes: Vectors
    """Of the observation statistics."""
    steps: int
    metrics: Metrics


class Evolution(Rounds[DirectPolicy]):
    make_policy = DirectPolicy

    def __init__(self, policy: DirectPolicy, vectors: Vectors) -> None:
        super().__init__(policy, vectors)
        self.generation = 0
        self._statistics = Statistics(copy.deepcopy(policy))

    def seed(self, purpose: str, index: int = 0) -> int:
        return derive_seed(self.settings.seed, purpose, self.generation, index)

    def score_all(self, crew: Crew, jobs: Sequence[Job]) -> Generation:
        trials: list[Trial] = crew.map(jobs)
        fitness = np.array([trial.fitness for trial in trials])
        metrics = {"train/return": (float(fitness.sum()), len(fitness)), "train/best_return": (float(fitness.max()), 1)}
        changes, steps = merged([trial.changes for trial in trials]), sum(trial.steps for trial in trials)
        return Generation(fitness, changes, steps, dict(metrics))

    @torch.no_grad()
    def score(self, weights: Tensor, seed: int, bench: Bench) -> Trial:
        """Overwrites the worker's weights, which it pulls anew for every job."""
        self.vectors[WEIGHTS].copy_(weights)
        self._statistics.begin(self.vectors)
        scores, steps = play(bench, seed, bench.envs.count, self._start)
        return Trial(float(scores.mean()), steps, self._statistics.changes(self.vectors))

    def _start(self, first: Observation) -> Choose:
        memory = self.policy.encoder.blank_memory(len(first), first.vector.device)

        def choose(observation: Observation, playing: Tensor) -> Tensor:
            nonlocal memory
            self._statistics.see(observation, playing)
            actions, memory = self.policy(observation, memory)
            return actions

        return choose

    def save(self) -> State:
        return {"generation": self.generation}

    def load(self, state: State) -> None:
        self.generation = state["generation"]
