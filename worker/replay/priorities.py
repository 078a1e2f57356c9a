"""Prioritised replay (Schaul et al., 2016)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from worker.replay.buffer import ReplayBuffer
from worker.replay.transitions import TransitionBuffer

_LEAST_ERROR = 1e-6


class SumTree:
    """Node n holds the sum of nodes 2n and 2n + 1, so that setting a weight or drawing by weight takes log time."""

    def __init__(self, size: int) -> None:
        self._depth = (size - 1).bit_length()
        self._sums = np.zeros(2 << self._depth)

    def set(self, indices: np.ndarray, weights: np.ndarray) -> None:
        nodes = indices + (1 << self._depth)
        self._sums[nodes] = weights
        for _ in range(self._depth):
            nodes >>= 1
            self._sums[nodes] = self._sums[2 * nodes] + self._sums[2 * nodes + 1]

    def find(self, shares: np.ndarray) -> np.ndarray:
        """The indices at which the running sum passes those `shares` of the total."""
        nodes, left_over = np.ones(len(shares), int), shares * self._sums[1]
        for _ in range(self._depth):
            left = self._sums[2 * nodes]
            goes_right = (left_over >= left) & (self._sums[2 * nodes + 1] > 0)
            nodes, left_over = 2 * nodes + goes_right, left_over - left * goes_right
        return nodes - (1 << self._depth)


class PrioritisedBuffer(TransitionBuffer):
    """P(i) ∝ |δᵢ|^α, with importance weights P(i)^−β whose largest in a batch is 1.

    A new transition gets the highest priority so far.
    """

    def __init__(
        self, capacity: int, gamma: float, n_step: int, alpha: float, beta: float, keeps_successors: bool = False
    ) -> None:
        super().__init__(capacity, gamma, n_step, keeps_successors)
        self._alpha, self._beta = alpha, beta
        self._tree, self._highest = SumTree(self.capacity), 1.0

    def add(self, columns: Sequence[Tensor]) -> Tensor:
        """The priorities are one more column, which is saved with the rest."""
        if len(columns) == self._width:
            columns = [*columns, torch.full((len(columns[0]),), self._highest)]
        indices = super().add(columns)
        self._tree.set(indices.numpy(), self.columns[-1][indices].numpy())
        return indices

    def set_priorities(self, indices: Tensor, td_errors: Tensor) -> None:
        priorities = td_errors.detach().float().cpu().abs().nan_to_num(0, 0).add_(_LEAST_ERROR) ** self._alpha
        self.columns[-1][indices] = priorities
        self._tree.set(indices.numpy(), self.columns[-1][indices].numpy())
        self._highest = max(self._highest, float(priorities.max()))

    def load(self, columns: Sequence[Tensor], oldest: int) -> None:
        ReplayBuffer.load(self, columns, oldest)
        self._highest = float(self.columns[-1][: len(self)].numpy().max(initial=1))

    def _draw(self, count: int) -> tuple[Tensor, Tensor]:
        indices = torch.from_numpy(self._tree.find((torch.arange(count) + torch.rand(count)).double().numpy() / count))
        weights = self.columns[-1][indices] ** -self._beta
        return indices, weights / weights.max()
