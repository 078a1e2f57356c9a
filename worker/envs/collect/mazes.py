"""A batch of Collect positions as arrays, and its text form."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from worker.common.errors import InputError

COLLECTED = 0
"""Where a collected goal is put: the corner cell, which nothing can reach."""


def moves(size: int) -> np.ndarray:
    """The change of cell number for up, right, down and left."""
    return np.array([-size, 1, size, -1])


@dataclass(frozen=True)
class Mazes:
    """Cells are numbered row by row."""

    size: int
    walls: np.ndarray  # [N, size²], bool
    agent: np.ndarray  # [N], a cell
    goals: np.ndarray  # [N, G], cells
    time: np.ndarray  # [N], primitive steps taken

    def __len__(self) -> int:
        return len(self.agent)

    def __getitem__(self, rows: np.ndarray | slice) -> "Mazes":
        return Mazes(self.size, *(array[rows] for array in self._arrays()))

    def __setitem__(self, rows: np.ndarray, other: "Mazes") -> None:
        for own, others in zip(self._arrays(), other._arrays(), strict=True):
            own[rows] = others

    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.walls, self.agent, self.goals, self.time

    @classmethod
    def concatenate(cls, parts: Sequence["Mazes"]) -> Self:
        return cls(parts[0].size, *map(np.concatenate, zip(*(part._arrays() for part in parts), strict=True)))

    def planes(self) -> np.ndarray:
        """[N, 3, size, size] of 0 and 1: walls, agent, goals."""
        planes = np.zeros((len(self), 3, self.size**2), np.uint8)
        rows = np.arange(len(self))
        planes[:, 0] = self.walls
        planes[rows, 1, self.agent] = 1
        planes[rows[:, None], 2, self.goals] = 1
        planes[:, 2, COLLECTED] = 0
        return planes.reshape(-1, 3, self.size, self.size)

    def layout(self, row: int = 0) -> list[str]:
        cells = np.full(self.size**2, ".")
        cells[self.goals[row]] = "x"
        cells[self.walls[row]] = "#"
        cells[self.agent[row]] = "o"
        return ["".join(line) for line in cells.reshape(self.size, self.size)]

    @classmethod
    def from_layout(cls, layout: Sequence[str], size: int) -> Self:
        """One maze from rows of `#` wall, `o` agent, `x` goal and `.` open, as a list or as one text."""
        layout = layout.split() if isinstance(layout, str) else layout
        if len(layout) != size or any(len(line) != size for line in layout):
            raise InputError(f"a layout needs {size} rows of {size} characters, as the config says")
        text = "".join(layout)
        if set(text) - set("#ox.") or text.count("o") != 1 or "x" not in text:
            raise InputError("a layout holds only the characters #ox. with one o and at least one x")
        if set(layout[0] + layout[-1] + "".join(line[0] + line[-1] for line in layout)) != {"#"}:
            raise InputError("a layout needs a wall all round")
        cells = np.array(list(text))
        agent, goals = np.flatnonzero(cells == "o"), np.flatnonzero(cells == "x")
        return cls(size, (cells == "#")[None], agent, goals[None], np.zeros(1, int))
