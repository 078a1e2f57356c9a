"""Acting in a batch of environments, one rollout after another."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from worker.common.stopwatch import Stopwatch
from worker.envs.batch import EnvBatch
from worker.nets.encoder import Encoder
from worker.nets.precision import converting_weights_once
from worker.rollouts import Observation, Rollout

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

    def rollout(self, length: int, choose: Choose | None) -> Rollout:
        """Without `choose`, actions are drawn uniformly."""
        return self.rollout_by(length, lambda: self._act(choose).numpy())

    @torch.no_grad()
    def rollout_by(self, length: int, act: Callable[[], np.ndarray]) -> Rollout:
        """`act` gives the actions for the environments' current observation."""
        first_memory, envs = self._memory, self.envs
        # Filled in place, since large observations must not lie in memory twice.
        images, vectors = (np.empty((length + 1, *part.shape), part.dtype) for part in envs.observation)
        images[0], vectors[0] = envs.observation
        actions, steps = [], []
        with self._stopwatch.timing("acting"), converting_weights_once(), self._encoder.normalisers.held():
            for time in range(1, length + 1):
                self.beat()
                actions.append(act())
                with self.meanwhile():
                    steps.append(envs.step(actions[-1]))
                self.scores += envs.final_scores
                images[time], vectors[time] = envs.observation
            columns = (images, vectors, *map(np.array, (actions, *zip(*steps, strict=True))))
            rollout = Rollout(first_memory, *(torch.from_numpy(column).to(self.device) for column in columns))
        if self.envs.settings.normalize:
            self.seen.append(rollout.new_observations)
        return rollout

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
