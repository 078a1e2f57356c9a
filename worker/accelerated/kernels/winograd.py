"""The matrices of a 3×3 convolution by Winograd's minimal filtering.

One tile covers a whole plane, so a 5×5 state takes 49 multiplications per pair of channels, not 225.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor

_POINTS = (1, -1, 2, -2, 0.5, -0.5, 0)
"""Where polynomials are evaluated, and then infinity. More points would lose too many float32 digits."""


@cache
def transforms(height: int, width: int) -> tuple[Tensor, ...]:
    pairs = zip(along_one_axis(height), along_one_axis(width), strict=True)
    return tuple(torch.from_numpy(np.kron(rows, columns)).float() for rows, columns in pairs)


def along_one_axis(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Matrices S, L and G such that G (L k ∘ S x) is x correlated with k, zero-padded.

    The points come in three pairs, whose rows of S and columns of G differ only in the sign of every second number.
    """

    def evaluation(coefficients: int) -> np.ndarray:
        finite = np.vander(_POINTS, coefficients, increasing=True)
        return np.vstack([finite, np.eye(coefficients)[-1]])[: size + 2]

    signs = np.array([1, -1] * 3 + [1] * (size - 4))[:, None]  # The padding has shifted S by one.
    return signs * np.linalg.inv(evaluation(size + 2)).T[:, 1:-1], signs * evaluation(3), evaluation(size).T
