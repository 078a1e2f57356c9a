"""Replay of whole stretches of experience, for returns and memories that span several steps."""

import torch
from torch import Tensor

from worker.replay.buffer import ReplayBuffer
from worker.rollouts import Rollout


class SegmentBuffer(ReplayBuffer):
    """Has one row for each environment's part of a rollout."""

    def __init__(self, steps: int, length: int) -> None:
        super().__init__(steps // length)
        self.steps_per_row = length

    def add_rollout(self, rollout: Rollout, *more: Tensor) -> None:
        """`more` are further columns, [T, N, …]."""
        self.add([rollout.memory, *(column.transpose(0, 1) for column in (*rollout[1:], *more))])

    def sample(self, count: int, device: torch.device) -> tuple[Rollout, list[Tensor]]:
        """Segments side by side, and their further columns."""
        memory, *rest = (column.to(device) for column in self.rows(self.uniform_indices(count)))
        columns = [memory, *(column.transpose(0, 1) for column in rest)]
        return Rollout(*columns[: len(Rollout._fields)]), columns[len(Rollout._fields) :]
