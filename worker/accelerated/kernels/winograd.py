"""The matrices of a 3×3 convolution by Winograd's minimal filtering.

A tile of 5×5 cells takes 49 multiplications per pair of channels, not 225.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_POINTS = (1, -1, 2, -2, 0.5, -0.5, 0)
"""Where polynomials are evaluated, and then infinity. More points would lose too many float32 digits."""
_WHOLE_PLANES, _TILE = (4, 5, 6), 5


class Tiling(NamedTuple):
    """Along one axis, G (L k ∘ S x) is x correlated with k.

    The rows of S and the columns of G for a pair of points differ only in the sign of every second number.
    """

    tile: int
    patch: int
    """The side of the square that a tile reads. A whole plane needs no border."""
    spread: Tensor
    """S"""
    gather: Tensor
    """G"""
    lift: Tensor
    """L along both axes, [points, 9]."""


@cache
def tiling(width: int) -> Tiling | None:
    """Of a square plane, if its width allows one."""
    if width not in _WHOLE_PLANES and width % _TILE:
        return None
    tile = width if width in _WHOLE_PLANES else _TILE

    def evaluation(coefficients: int) -> np.ndarray:
        finite = np.vander(_POINTS, coefficients, increasing=True)
        return np.vstack([finite, np.eye(coefficients)[-1]])[: tile + 2]

    signs = np.array([1, -1] * 3 + [1] * (tile - 4))[:, None]  # So that, without the border, S pairs as Gᵀ does.
    spread, lift = signs * np.linalg.inv(evaluation(tile + 2)).T, signs * evaluation(3)
    matrices = spread[:, 1:-1] if tile == width else spread, evaluation(tile).T, np.kron(lift, lift)
    return Tiling(tile, matrices[0].shape[1], *(torch.from_numpy(each).float().contiguous() for each in matrices))
