"""3×3 convolution of small planes as three matrix products (Winograd's minimal filtering).

One tile covers a whole plane, so a 5×5 state takes 49 multiplications per pair of channels, not 225.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
"""Where polynomials are evaluated, besides infinity. More points would lose too many float32 digits."""
_SIDES = range(3, len(_POINTS))
_FEWEST_STATES, _FEWEST_CHANNELS = 24, 32
"""Below these, the transforms cost more than they save."""
_FEWEST_STATES_WHILE_LEARNING = 128
"""Autograd keeps the transformed filters of every call, which only a large batch makes up for."""


class StateConvolution(nn.Conv2d):
    """Keeps the state's shape. Equal to `nn.Conv2d`, and faster on a CPU when planes are small."""

    def __init__(self, channels: int, kernel: int) -> None:
        super().__init__(channels, channels, kernel, padding=kernel // 2)
        self.fewest_while_learning = _FEWEST_STATES_WHILE_LEARNING

    def forward(self, states: Tensor) -> Tensor:
        count, channels, height, width = states.shape
        is_small = height in _SIDES and width in _SIDES
        fewest = self.fewest_while_learning if torch.is_grad_enabled() else _FEWEST_STATES
        is_worth_it = count >= fewest and channels >= _FEWEST_CHANNELS
        if not (states.is_cpu and is_small and is_worth_it):
            return super().forward(states)
        # The result lies in memory in this order too, so a chain of these layers never copies.
        cells = states.permute(2, 3, 0, 1).contiguous()
        if self.kernel_size == (1, 1):
            return nn.functional.linear(cells, self.weight.flatten(1), self.bias).permute(2, 3, 0, 1)
        spread, lift, gather = transforms(height, width)
        tiles = (spread @ cells.view(height * width, -1)).view(-1, count, channels)
        filters = (lift @ self.weight.view(-1, 9).T).view(-1, channels, channels)
        assert self.bias is not None
        result = torch.addmm(self.bias.repeat(count), gather, (tiles @ filters.mT).flatten(1))
        return result.view(cells.shape).permute(2, 3, 0, 1)


@cache
def transforms(height: int, width: int) -> tuple[Tensor, ...]:
    pairs = zip(along_one_axis(height), along_one_axis(width), strict=True)
    return tuple(torch.from_numpy(np.kron(rows, columns)).float() for rows, columns in pairs)


def along_one_axis(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Matrices S, L and G such that G (L k ∘ S x) is x correlated with k, zero-padded."""

    def evaluation(coefficients: int) -> np.ndarray:
        finite = np.vander(_POINTS[: size + 1], coefficients, increasing=True)
        return np.vstack([finite, np.eye(coefficients)[-1]])

    return np.linalg.inv(evaluation(size + 2)).T[:, 1:-1], evaluation(3), evaluation(size).T
