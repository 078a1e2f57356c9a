"""Replay memory, and what the learners that use it share."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

import torch
from torch import Tensor

from ps.messages import Follower, Progress
from worker.actor import Actor
from worker.algorithms.base import Learner, P
from worker.config.settings import Settings
from worker.training.vectors import WEIGHTS


class Ring:
    """The newest `capacity` rows of some columns. They stay on the CPU in their own types, so bytes stay bytes."""

    def __init__(self, capacity: int) -> None:
        self.capacity = max(1, capacity)
        self.added = 0
        self.columns: list[Tensor] = []
        self._unfinished = 0

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, columns: Sequence[Tensor]) -> None:
        if not self.columns:
            self.columns = [torch.empty(self.capacity, *part.shape[1:], dtype=part.dtype) for part in columns]
        count = min(len(columns[0]), self.capacity)
        rows = torch.arange(self.added, self.added + count) % self.capacity
        self._unfinished = count
        for column, part in zip(self.columns, columns, strict=True):
            column[rows] = part[len(part) - count :].cpu()
        self.added, self._unfinished = self.added + count, 0

    def sample(self, count: int, generator: torch.Generator | None = None) -> list[Tensor]:
        rows = torch.randint(len(self), (count,), generator=generator)
        return [column[rows] for column in self.columns]

    def oldest_first(self) -> list[Tensor]:
        """Without the rows that an `add` was overwriting when a signal cut it short."""
        first = max(0, self.added + self._unfinished - self.capacity)
        rows = torch.arange(first, self.added) % self.capacity
        return [column[rows] for column in self.columns]

    def as_it_lies(self) -> tuple[list[Tensor], int]:
        """The filled rows, as views where that can be, and the position of the oldest among them."""
        if self._unfinished:
            return self.oldest_first(), 0
        return [column[: len(self)] for column in self.columns], (self.added - len(self)) % self.capacity


class Segments:
    """A ring with one row for each environment's part of a rollout."""

    def __init__(self, steps: int, length: int) -> None:
        self.ring = Ring(steps // length)

    def add(self, memory: Tensor, *time_major: Tensor) -> None:
        self.ring.add([memory, *(column.transpose(0, 1) for column in time_major)])

    def sample(self, count: int, device: torch.device) -> list[Tensor]:
        memory, *rest = (column.to(device) for column in self.ring.sample(count))
        return [memory, *(column.transpose(0, 1) for column in rest)]


class ReplayLearner(Learner[P]):
    ring: Ring
    """That of its memory, which is saved and restored."""
    steps_per_row = 1
    memory_depends_on: ClassVar[tuple[str, ...]] = ("reward_scale", "novelty_bonus")
    """A resume that changes one of these settings starts with an empty memory."""

    def __init__(self, policy: P, target: P, make_actor: Callable[[str], Actor]) -> None:
        super().__init__(policy, target, make_actor)
        self.gathered = 0
        """Steps since the memory was empty."""
        self.replays_due = 0.0

    @staticmethod
    def target_rule(settings: Settings) -> Follower:
        return Follower(WEIGHTS, rate=settings.tau)

    @property
    def can_replay(self) -> bool:
        return self.gathered >= max(1, self.settings.learning_starts // self.settings.num_workers)

    @property
    def stored_steps(self) -> int:
        return len(self.ring) * self.steps_per_row

    def refill(self, columns: Sequence[Tensor], oldest: int) -> None:
        for part in (slice(oldest, None), slice(oldest)):
            self.ring.add([column[part] for column in columns])
        is_full = len(self.ring) == self.ring.capacity
        self.gathered = max(self.stored_steps, self.settings.learning_starts if is_full else 0)

    @abstractmethod
    def remember(self, progress: Progress) -> int:
        """Add one rollout to the memory, and return its steps."""

    def gather(self, progress: Progress) -> int:
        steps = self.remember(progress)
        self.gathered += steps
        self.replays_due += self.settings.replay_ratio if self.can_replay else 0
        return steps
