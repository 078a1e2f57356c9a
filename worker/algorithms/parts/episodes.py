"""Whole episodes on instances that a seed picks, for the algorithms that learn from scores alone."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ps.messages import Vectors
from ps.wire import sendable
from worker.algorithms.base import Policy
from worker.algorithms.rounds import JobContext
from worker.envs.episodes import play_episodes
from worker.nets.preprocessing import Sums
from worker.rollouts import Observation
from worker.settings import Settings
from worker.training.vectors import STATISTICS, buffers_in, changes_since, copy_of_buffers, mean_of

_STEPS_PER_SUM = 64

Choose = Callable[[Observation, Tensor], Tensor]
"""From every environment's observation, and a mask of those still playing, to every environment's action."""


class Played(NamedTuple):
    scores: np.ndarray
    steps: int
    is_cut: bool
    """Whether an episode was given up at --eval-max-steps."""


def play(context: JobContext, seed: int, count: int, start: Callable[[Observation], Choose], period: int = 0) -> Played:
    """One episode in each of the first `count` environments. `start` is given their first observations.

    Without a time limit a poor policy may never end one, so it is cut where evaluation cuts it.
    """
    envs, steps = context.envs, 0
    most_steps = 0 if envs.task.time_limit else envs.settings.eval_max_steps
    envs.reset(seed, period)
    choose = start(Observation.from_arrays(envs.observation, context.device))

    def act(playing: np.ndarray) -> np.ndarray:
        nonlocal steps
        context.beat()
        steps += int(playing.sum())
        observation = Observation.from_arrays(envs.observation, context.device)
        return choose(observation, torch.tensor(playing, device=context.device)).cpu().numpy()

    with envs.stopwatch.timing("acting"):
        episodes = play_episodes(envs, np.arange(envs.count) < count, act, most_steps=most_steps)
    return Played(episodes.scores, steps, bool(most_steps and episodes.capped.any()))


def notice_of_cuts(settings: Settings) -> str:
    return (
        f"{settings.alg} learns from whole episodes, and some did not end within --eval-max-steps "
        f"{settings.eval_max_steps:,}. A lower --max-episode-length gives more updates for the same steps."
    )


@sendable
class Seen(NamedTuple):
    """What one job's episodes add to the statistics of --normalize, and to the encoder's own running averages."""

    sums: Sums
    buffer_changes: Vectors


class Statistics:
    """Workers only sum up what they see, so that they play undisturbed."""

    def __init__(self, policy: Policy, vectors: Vectors) -> None:
        self._encoder, self._vectors = policy.encoder, vectors
        self._is_needed = policy.settings.normalize or bool(buffers_in(vectors))
        self._seen: list[Observation] = []
        self._sums: list[Sums] = []

    def begin(self) -> None:
        self._seen.clear()
        self._sums.clear()

    def see(self, observation: Observation, playing: Tensor) -> None:
        if self._is_needed:
            if len(self._seen) == _STEPS_PER_SUM:
                self._sum_up()
            self._seen.append(observation[playing])

    @torch.no_grad()
    def seen(self) -> Seen:
        """Since `begin`. Acting moves no running average, so the encoder is shown the latest observations again."""
        before = copy_of_buffers(self._vectors, buffers_in(self._vectors))
        if (latest := self._sum_up()) and before:
            self._encoder(latest, self._encoder.blank_memory(len(latest), latest.vector.device), is_learning=True)
        changes = changes_since(before, self._vectors)
        return Seen(_total(self._sums), {name: change.cpu() for name, change in changes.items()})

    def changes(self, jobs: Sequence[Seen]) -> Vectors:
        """On the chief: what the servers must add for all jobs."""
        before = copy_of_buffers(self._vectors, [STATISTICS])
        self._encoder.normalisers.add(_total([job.sums for job in jobs]))
        changes = changes_since(before, self._vectors)
        for name, vector in before.items():
            self._vectors[name].copy_(vector)
        return changes | mean_of([job.buffer_changes for job in jobs])

    def _sum_up(self) -> Observation | None:
        if not self._seen:
            return None
        images, vectors = zip(*((seen.image, seen.vector) for seen in self._seen), strict=True)
        latest = Observation(torch.cat(images), torch.cat(vectors))
        self._sums = [_total([*self._sums, self._encoder.normalisers.sums(latest)])]
        self._seen.clear()
        return latest


def _total(sums: Sequence[Sums]) -> Sums:
    """In order, so that rounding does not depend on who finished first."""
    return [torch.stack(parts).sum(0) for parts in zip(*sums, strict=True)]
