"""Whole episodes on instances that a seed picks, for the algorithms that learn from scores alone."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ps.messages import Vectors
from worker.algorithms.base import Policy
from worker.algorithms.rounds import JobContext
from worker.envs.episodes import play_episodes
from worker.nets.encoder import Sums
from worker.rollouts import Observation
from worker.run.checkpoints import State
from worker.training.vectors import STATISTICS

_STEPS_PER_SUM = 64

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

    return Played(play_episodes(envs, np.arange(envs.count) < count, act).scores, steps)


class Statistics:
    """What episodes add to --normalize's statistics. Workers only sum it up, so that they play undisturbed."""

    def __init__(self, policy: Policy, vectors: Vectors) -> None:
        self._encoder = policy.encoder
        self._vector = vectors[STATISTICS] if policy.settings.normalize else None
        self._seen: list[Observation] = []
        self._sums: list[Sums] = []

    def begin(self) -> None:
        self._seen.clear()
        self._sums.clear()

    def see(self, observation: Observation, playing: Tensor) -> None:
        if self._vector is not None:
            self._seen.append(observation[playing])
            if len(self._seen) == _STEPS_PER_SUM:
                self._sum_up()

    def sums(self) -> Sums:
        """Of all that was seen since `begin`."""
        self._sum_up()
        return _total(self._sums)

    def changes(self, sums: Sequence[Sums]) -> Vectors:
        """On the chief: what the servers must add for all jobs' sums."""
        if self._vector is None:
            return {}
        before = self._vector.clone()
        self._encoder.add_sums(_total(sums))
        change = self._vector - before
        self._vector.copy_(before)
        return {STATISTICS: change}

    def save(self) -> State:
        """With it, a restarted chief rounds the statistics as an undisturbed one would."""
        buffers = self._unrecorded()
        return {"unrecorded": [buffer.tolist() for buffer in buffers]} if any(map(torch.any, buffers)) else {}

    def load(self, state: State) -> None:
        for buffer, values in zip(self._unrecorded(), state.get("unrecorded", ()), strict=False):
            buffer.copy_(buffer.new_tensor(values))

    def _unrecorded(self) -> list[Tensor]:
        return [normaliser.get_buffer("unrecorded") for normaliser in self._encoder.normalisers]

    def _sum_up(self) -> None:
        if self._seen:
            images, vectors = zip(*((seen.image, seen.vector) for seen in self._seen), strict=True)
            self._sums.append(self._encoder.sums(Observation(torch.cat(images), torch.cat(vectors))))
            self._seen.clear()


def _total(sums: Sequence[Sums]) -> Sums:
    """In order, so that rounding does not depend on who finished first."""
    return [torch.stack(parts).sum(0) for parts in zip(*sums, strict=True)]
