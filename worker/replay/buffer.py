"""The storage that every replay buffer shares."""

from collections.abc import Sequence

import torch
from torch import Tensor


class ReplayBuffer:
    """The newest `capacity` rows of some columns. They stay on the CPU in their own types, so bytes stay bytes."""

    steps_per_row = 1

    def __init__(self, capacity: int) -> None:
        self.capacity = max(1, capacity)
        self.added = 0
        self.columns: list[Tensor] = []
        self._unfinished = 0

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, columns: Sequence[Tensor]) -> Tensor:
        """Returns the indices of the new rows."""
        if not self.columns:
            self.columns = [torch.empty(self.capacity, *part.shape[1:], dtype=part.dtype) for part in columns]
        count = min(len(columns[0]), self.capacity)
        indices = torch.arange(self.added, self.added + count) % self.capacity
        self._unfinished = count
        for column, part in zip(self.columns, columns, strict=True):
            column[indices] = part[len(part) - count :].cpu()
        self.added, self._unfinished = self.added + count, 0
        return indices

    def rows(self, indices: Tensor) -> list[Tensor]:
        return [column.index_select(0, indices) for column in self.columns]

    def uniform_indices(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        return torch.randint(len(self), (count,), generator=generator)

    def oldest_first(self) -> list[Tensor]:
        """Without the rows that an `add` was overwriting when a signal cut it short."""
        first = max(0, self.added + self._unfinished - self.capacity)
        return self.rows(torch.arange(first, self.added) % self.capacity)

    def save(self) -> tuple[list[Tensor], int]:
        """The filled rows, as views where that can be, and the position of the oldest among them."""
        if self._unfinished:
            return self.oldest_first(), 0
        return [column[: len(self)] for column in self.columns], (self.added - len(self)) % self.capacity

    def load(self, columns: Sequence[Tensor], oldest: int) -> None:
        for part in (slice(oldest, None), slice(oldest)):
            self.add([column[part] for column in columns])
