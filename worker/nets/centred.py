"""Collect's grid as the agent sees it: with itself in the middle."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def centre(grids: Tensor) -> Tensor:
    """From walls, agent and goals [N, 3, S, S] to open cells and goals, zero beyond the maze."""
    walls, agent, goals = grids[:, :, 1:-1, 1:-1].unbind(1)
    interior = walls.shape[-1]
    cell, side = agent.flatten(1).argmax(1), 2 * interior - 1
    windows = pad(torch.stack([1 - walls, goals], 1), [interior - 1] * 4).unfold(2, side, 1).unfold(3, side, 1)
    return windows[torch.arange(len(grids), device=grids.device), :, cell // interior, cell % interior]
