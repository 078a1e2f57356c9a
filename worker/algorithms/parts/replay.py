"""Replay memory, and what the learners that use it share."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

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

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, columns: Sequence[Tensor]) -> None:
        if not self.columns:
            self.columns = [torch.empty(self.capacity, *part.shape[1:], dtype=part.dtype) for part in columns]
        count = min(len(columns[0]), self.capacity)
        rows = torch.arange(self.added, self.added + count) % self.capacity
        for column, part in zip(self.columns, columns, strict=True):
            column[rows] = part[len(part) - count :].cpu()
        self.added += count

    def sample(self, count: int, generator: torch.Generator | None = None) -> list[Tensor]:
        rows = torch.randint(len(self), (count,), generator=generator)
        return [column[rows] for column in self.columns]

    def oldest_first(self) -> list[Tensor]:
        rows = torch.arange(self.added - len(self), self.added) % self.capacity
        return [column[rows] for column in self.columns]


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
    def __init__(self, policy: P, target: P, make_actor: Callable[[str], Actor]) -> None:
        super().__init__(policy, target, make_actor)
        self.gathered = 0
        """Steps since this worker started, with an empty memory."""
        self.replays_due = 0.0

    @staticmethod
    def target_rule(settings: Settings) -> Follower:
        return Follower(WEIGHTS, rate=settings.tau)

    @property
    def can_replay(self) -> bool:
        return self.gathered >= max(1, self.settings.learning_starts // self.settings.num_workers)

    @abstractmethod
    def remember(self, progress: Progress) -> int:
        """Add one rollout to the memory, and return its steps."""

    def gather(self, progress: Progress) -> int:
        steps = self.remember(progress)
        self.gathered += steps
        self.replays_due += self.settings.replay_ratio if self.can_replay else 0
        return steps
