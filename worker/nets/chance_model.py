"""The map network's dynamics with chance nodes: an option has several outcomes, each with its probability.

An outcome is how far the map slides, and whether a goal vanishes. How goals move is not predicted, and is left to
the value. So the cell underfoot holds 1 if its goal got away, and −1 if a goal from nearby was caught.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from worker.nets.map_model import LEVELS, GatedMLP, MapMoves

_WIDTHS = (64, 64)


class Outcomes(NamedTuple):
    """Each is [N, n, outcomes, …] for n options. Outcome 2k slides by k cells, and 2k + 1 also takes a goal."""

    logit: Tensor
    reward: Tensor
    duration: Tensor
    continue_logit: Tensor
    """The logit of the episode not ending."""
    vector_change: Tensor
    """In `LEVELS`ths."""

    def at(self, *index: Tensor | int) -> "Outcomes":
        return Outcomes(*(part[index] for part in self))


class ChanceDynamics(MapMoves):
    def __init__(self, side: int, vector_size: int, mean_rate: float) -> None:
        super().__init__(side, vector_size)
        self._area, self._count = side * side, 2 * self.offsets.shape[1]
        self.network = GatedMLP(self.inputs, _WIDTHS, self._count * (4 + vector_size), mean_rate)

    def forward(self, states: Tensor, options: Tensor) -> Outcomes:
        """`options` is [N, n]."""
        outputs = self.network(self.ahead(states, options)).unflatten(1, (self._count, -1)).unflatten(0, options.shape)
        logit, reward, duration, continue_logit = outputs[..., :4].unbind(3)
        return Outcomes(logit, reward, duration, continue_logit, outputs[..., 4:])

    @torch.no_grad()
    def next_states(self, states: Tensor, rows: Tensor, options: Tensor, outcomes: Tensor, changes: Tensor) -> Tensor:
        """One for each of the `rows` of `states`, with its option, outcome and change of the vector."""
        maps = self.slid(states, self.offsets[options, outcomes // 2], rows)
        maps[:, self._area + self._area // 2] -= outcomes % 2
        return torch.cat([maps, states[rows, self.cells :] + changes / LEVELS], 1)

    @torch.no_grad()
    def observed(self, states: Tensor, options: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """The outcomes that led to the `real` next states, and the changes of the vector."""
        open_cells, goals = slice(self._area), slice(self._area, self.cells)
        slides = (self.slid(states, self.offsets[options])[..., open_cells] @ real[:, open_cells, None]).argmax(1)[:, 0]
        took_a_goal = states[:, goals].sum(1) > real[:, goals].sum(1)
        return 2 * slides + took_a_goal, LEVELS * (real[:, self.cells :] - states[:, self.cells :])
