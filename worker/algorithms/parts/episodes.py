"""Whole episodes on instances that a seed picks, for the algorithms that learn from scores alone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ps.messages import Vectors
from worker.algorithms.base import Policy
from worker.algorithms.rounds import JobContext
from worker.rollouts import Observation
from worker.training.vectors import STATISTICS, flatten

_STEPS_PER_ABSORPTION = 64

Choose = Callable[[Observation, Tensor], Tensor]
"""From every environment's observation, and a mask of those still playing, to every environment's action."""


class Played(NamedTuple):
    scores: np.ndarray
    steps: int


def play(context: JobContext, seed: int, count: int, start: Callable[[Observation], Choose], period: int = 0) -> Played:
    """One episode in each of the first `count` environments. `start` is given their first observations."""
    envs, steps = context.envs, 0
    envs.reset(seed, period)
    choose = start(Observation.from_arrays(envs.observation, context.device))

    def act(playing: np.ndarray) -> np.ndarray:
        nonlocal steps
        context.beat()
        steps += int(playing.sum())
        observation = Observation.from_arrays(envs.observation, context.device)
        return choose(observation, torch.tensor(playing, device=context.device)).cpu().numpy()

    return Played(envs.play_episodes(np.arange(envs.count) < count, act).scores, steps)


class Statistics:
    """Gathers what episodes add to --normalize's statistics, in a spare policy, so that they play undisturbed."""

    def __init__(self, spare: Policy) -> None:
        self._spare = spare
        self._vector = flatten(spare)[STATISTICS] if spare.settings.normalize else None
        self._seen: list[Observation] = []

    def begin(self, vectors: Vectors) -> None:
        self._seen.clear()
        if self._vector is not None:
            self._vector.copy_(vectors[STATISTICS])

    def see(self, observation: Observation, playing: Tensor) -> None:
        if self._vector is not None:
            self._seen.append(observation[playing])
            if len(self._seen) == _STEPS_PER_ABSORPTION:
                self._absorb()

    def changes(self, vectors: Vectors) -> Vectors:
        if self._vector is None:
            return {}
        self._absorb()
        return {STATISTICS: (self._vector - vectors[STATISTICS]).cpu()}

    def _absorb(self) -> None:
        if self._seen:
            images, vectors = zip(*((seen.image, seen.vector) for seen in self._seen), strict=True)
            self._spare.encoder.absorb(Observation(torch.cat(images), torch.cat(vectors)))
            self._seen.clear()


def merged(changes: list[Vectors]) -> Vectors:
    """Summed in order, so that rounding does not depend on who finished first."""
    return {name: torch.stack([own[name] for own in changes]).sum(0) for name in changes[0]}
