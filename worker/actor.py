"""Acting in a batch of environments, one rollout after another."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from time import monotonic

import numpy as np
import torch
from torch import Tensor

from worker.common.stopwatch import Stopwatch
from worker.envs.batch import EnvBatch
from worker.envs.vector.base import Pace
from worker.nets.encoder import Encoder
from worker.nets.precision import converting_weights_once
from worker.rollouts import Observation, Rollout, moved

Choose = Callable[[Tensor, Tensor], Tensor]
"""From encoded states [N, …], and a mask [N] on the CPU of those whose action matters, to actions."""


def unless_waiting(envs: EnvBatch, memory: Tensor, earlier: Tensor) -> Tensor:
    """In a turn-based game, an agent remembers only what it saw on its own turns."""
    if envs.waiting is None:
        return memory
    return earlier.where(torch.from_numpy(envs.waiting).to(memory.device)[:, None], memory)


class Actor:
    def __init__(
        self, envs: EnvBatch, encoder: Encoder, device: torch.device, stopwatch: Stopwatch, beat: Callable[[], None]
    ) -> None:
        self.envs = envs
        self.scores: list[float] = []
        """Raw returns of the episodes that ended. Whoever reports them clears the list."""
        self.seen: list[Observation] = []
        """With --normalize, what is new to the statistics. Whoever absorbs it clears the list."""
        self.meanwhile: Callable[[], AbstractContextManager] = nullcontext
        """Around each step of the environments, for work that need not wait for it."""
        self.deadline = math.inf
        """By `time.monotonic`. A rollout that reaches it ends there."""
        self._encoder = encoder
        self.device = device
        self._stopwatch = envs.stopwatch = stopwatch
        self.beat = beat
        self._memory = encoder.blank_memory(envs.count, device)

    @property
    def legal(self) -> Tensor | None:
        """Which options the environments allow now."""
        legal = self.envs.task.legal(self.envs.observation[1])
        return None if legal is None else torch.from_numpy(legal).to(self.device)

    def random_actions(self) -> Tensor:
        """Uniform, among the legal ones or within the bounds, on the CPU."""
        if not self.envs.task.is_discrete:
            return torch.empty(self.envs.count, self.envs.task.action_size).uniform_(-1, 1)
        if (legal := self.legal) is None:
            return torch.randint(self.envs.task.action_size, (self.envs.count,))
        return legal.cpu().float().multinomial(1)[:, 0]

    @property
    def can_vary_pace(self) -> bool:
        """Whether each environment could play at its own pace. A memory needs them all to keep step."""
        return self.envs.is_uneven and not self._encoder.is_recurrent

    def rollout(self, length: int, choose: Choose | None, at_own_pace: bool = False, on_cpu: bool = False) -> Rollout:
        """Without `choose`, actions are drawn uniformly. `on_cpu` spares one that is only stored the way to a GPU."""
        return self.rollout_by(length, lambda: self._act(choose).numpy(), at_own_pace, on_cpu)

    @torch.no_grad()
    def rollout_by(
        self, length: int, act: Callable[[], np.ndarray], at_own_pace: bool = False, on_cpu: bool = False
    ) -> Rollout:
        """`act` gives the actions for the environments' current observation.

        `at_own_pace` allows a rollout that ends when any environment has `length` steps, and is padded for the others.
        `act` is then called any number of times.
        """
        first_memory, play = self._memory, self._at_own_pace if at_own_pace and self.can_vary_pace else self._in_step
        # Filled in place, since large observations must not lie in memory twice.
        images, vectors = (np.empty((length + 1, *part.shape), part.dtype) for part in self.envs.observation)
        images[0], vectors[0] = self.envs.observation
        with self._stopwatch.timing("acting"), converting_weights_once(), self._encoder.normalisers.held():
            steps = play(act, images, vectors)
            columns = (images[: len(steps[0]) + 1], vectors[: len(steps[0]) + 1], *steps)
            rollout = Rollout(first_memory, *map(torch.from_numpy, columns))
            if self.device.type != "cpu":
                rollout = rollout.to(torch.device("cpu") if on_cpu else self.device)
        if self.envs.settings.normalize:
            self.seen.append(rollout.new_observations.map(lambda part: moved(part, self.device)))
        return rollout

    def _in_step(self, act: Callable[[], np.ndarray], images: np.ndarray, vectors: np.ndarray) -> list[np.ndarray]:
        """Returns the actions, and the columns of `Step`."""
        envs, steps = self.envs, []
        for time in range(1, len(vectors)):
            self.beat()
            actions = act()
            with self.meanwhile():
                steps.append((actions, *envs.step(actions)))
            self.scores += envs.final_scores
            images[time], vectors[time] = envs.observation
            if monotonic() >= self.deadline:
                break
        return [np.array(column) for column in zip(*steps, strict=True)]

    def _at_own_pace(self, act: Callable[[], np.ndarray], images: np.ndarray, vectors: np.ndarray) -> list[np.ndarray]:
        """Every step that has begun is waited for and kept, so slow steps and long episodes count in full."""
        envs, length, actions = self.envs, len(vectors) - 1, act()
        taken, times = np.empty((length + 1, *actions.shape), actions.dtype), np.zeros(envs.count, int)
        steps = [np.zeros((length, envs.count), kind) for kind in (np.float32, np.float32, bool, bool, bool)]
        taken[0], pace = actions, Pace.OWN
        while True:
            self.beat()
            step = envs.step(actions, pace=pace)
            self.scores += envs.final_scores
            rows = (~envs.busy).nonzero()[0]
            before, actions = times[rows], act() if len(rows) else actions
            for column, values in zip(steps, step, strict=True):
                column[before, rows] = values[rows]
            times[rows] = after = before + 1
            for column, values in zip((images, vectors, taken), (*envs.observation, actions), strict=True):
                column[after, rows] = values[rows]
            if pace == Pace.FINISHING:
                break
            if times.max() == length or monotonic() >= self.deadline:
                pace = Pace.FINISHING
        longest = max(1, times.max())
        for row, time in enumerate(times):
            for column in images, vectors, taken:
                column[time : longest + 1, row] = column[time, row]
        return [column[:longest] for column in (taken, *steps)]

    def _act(self, choose: Choose | None) -> Tensor:
        playing = torch.from_numpy(~self.envs.ended)
        if choose or self._encoder.is_recurrent:
            observation = Observation.from_arrays(self.envs.observation, self.device)
            states, memory = self._encoder(observation, self._memory)
            if self._encoder.is_recurrent:
                self._memory = unless_waiting(self.envs, memory, self._memory) * playing.to(self.device)[:, None]
        actions = choose(states, playing).cpu() if choose else self.random_actions()
        if not self.envs.task.is_discrete or (legal := self.legal) is None:
            return actions
        # A user's algorithm may know nothing of masks.
        return actions.where(legal.cpu().gather(1, actions[:, None])[:, 0], self.random_actions())
