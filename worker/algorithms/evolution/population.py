"""What NES and CMA-ES share: workers score groups of candidate weights, side by side in their environments."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from ps.messages import Metrics, Vectors
from ps.wire import sendable
from worker.algorithms.evolution.config import PopulationOptions
from worker.algorithms.parts.direct import DirectPolicy
from worker.algorithms.parts.episodes import Choose, Seen, Statistics, notice_of_cuts, play
from worker.algorithms.rounds import Job, JobContext, Rounds, WorkerPool
from worker.common.errors import RunFailed
from worker.common.seeds import derive_seed
from worker.rollouts import Observation
from worker.run.checkpoints import State

T = TypeVar("T")


@sendable
class Scores(NamedTuple):
    fitness: np.ndarray
    steps: int
    seen: Seen
    is_cut: bool = False


class Generation(NamedTuple):
    fitness: np.ndarray
    changes: Vectors
    """Of the observation statistics."""
    steps: int
    metrics: Metrics


class Evolution(Rounds[DirectPolicy]):
    make_policy = DirectPolicy
    options: PopulationOptions

    def __init__(self, policy: DirectPolicy, vectors: Vectors) -> None:
        super().__init__(policy, vectors)
        self.generation = 0
        self._statistics = Statistics(policy, vectors)
        self._group_size = self.settings.num_envs // self.options.pop_episodes

    def seed(self, purpose: str, index: int = 0) -> int:
        return derive_seed(self.settings.seed, purpose, self.generation, index)

    def groups(self, candidates: Sequence[T]) -> list[Sequence[T]]:
        """One for each job. They do not depend on the number of workers, and so neither does any rounding."""
        return [candidates[first : first + self._group_size] for first in range(0, len(candidates), self._group_size)]

    def score_all(self, workers: WorkerPool, jobs: Sequence[Job]) -> Generation:
        results: list[Scores] = workers.map(jobs)
        fitness = np.concatenate([result.fitness for result in results])
        if not np.isfinite(fitness).all():
            raise RunFailed("A candidate's score is not finite. Check the environment's rewards.")
        if any(result.is_cut for result in results):
            workers.notify(notice_of_cuts(self.settings))
        metrics: Metrics = {"train/return": (fitness.sum().item(), len(fitness))}
        changes = self._statistics.changes([result.seen for result in results])
        steps = sum(result.steps for result in results)
        return Generation(fitness, changes, steps, metrics | {"train/best_return": (fitness.max().item(), 1)})

    @torch.no_grad()
    def score(self, candidates: Tensor, seed: int, context: JobContext) -> Scores:
        """`candidates` is [group, weights]."""
        episodes = self.options.pop_episodes
        # A short last group is filled up with candidates whose episodes do not count.
        filled = candidates[torch.arange(self._group_size) % len(candidates)].to(context.device)
        self._statistics.begin()
        played = play(context, seed, len(candidates) * episodes, partial(self._start, filled), period=episodes)
        return Scores(played.scores.reshape(-1, episodes).mean(1), played.steps, self._statistics.seen(), played.is_cut)

    def _start(self, candidates: Tensor, first: Observation) -> Choose:
        shapes = {name: weight.shape for name, weight in self.policy.named_parameters()}
        pieces = candidates.split([shape.numel() for shape in shapes.values()], 1)
        weights = {name: piece.view(-1, *shapes[name]) for name, piece in zip(shapes, pieces, strict=True)}
        memory = self.policy.encoder.blank_memory(len(first), candidates.device)

        def choose(observation: Observation, playing: Tensor) -> Tensor:
            nonlocal memory
            self._statistics.see(observation, playing)
            inputs = (part.unflatten(0, (len(candidates), -1)) for part in (*vars(observation).values(), memory))
            actions, memory = (output.flatten(0, 1) for output in self._act_each(weights, *inputs))
            return actions

        return choose

    def _act_each(self, weights: dict[str, Tensor], *inputs: Tensor) -> Sequence[Tensor]:
        """Dense networks run as one, which is much faster. Other encoders may do things that vmap cannot."""
        if self.settings.model == "MLP" and not self.settings.lstm:
            return torch.vmap(self._act)(weights, *inputs)
        own_weights = (dict(zip(weights, own, strict=True)) for own in zip(*weights.values(), strict=True))
        outputs = itertools.starmap(self._act, zip(own_weights, *inputs, strict=True))
        return [torch.stack(parts) for parts in zip(*outputs, strict=True)]

    def _act(self, weights: dict[str, Tensor], image: Tensor, vector: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        return torch.func.functional_call(self.policy, weights, (Observation(image, vector), memory))

    def save(self) -> State:
        return {"generation": self.generation}

    def load(self, state: State) -> None:
        self.generation = state["generation"]
