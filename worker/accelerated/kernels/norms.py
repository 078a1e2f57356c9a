"""The norms in norms.c. They overwrite the arrays that they are given, which are float32 and contiguous."""

import numpy as np

from worker.accelerated.kernels import ACTIVATIONS, call
from worker.accelerated.kernels.dense import Layer


class UnitMeanSize:
    """Divides each row by the mean size of its numbers."""

    def forward(self, values: np.ndarray) -> np.ndarray:
        self._kept = values, np.empty(len(values), np.float32)
        call("unit_size_forward", *values.shape, *_addresses(*self._kept), 0)
        return values

    def backward(self, gradient: np.ndarray) -> np.ndarray:
        call("unit_size_backward", *gradient.shape, *_addresses(*self._kept, gradient))
        return gradient


class ActivatedLayerNorm:
    """`nn.LayerNorm` of a sum, and then an activation."""

    def __init__(self, weights: Layer, activation: str, gradients: Layer | None) -> None:
        self._weights, self._activation, self._gradients = weights, ACTIVATIONS[activation], gradients

    def forward(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        self._kept = *self._weights, first, second, np.empty(len(first), np.float32)
        call("layer_norm_forward", *first.shape, self._activation, *_addresses(*self._kept), 0, 0, 0)
        return second

    def backward(self, gradient: np.ndarray, learns: bool) -> np.ndarray:
        targets = _addresses(*self._gradients) if learns and self._gradients else [0, 0]
        call("layer_norm_backward", *gradient.shape, self._activation, *_addresses(*self._kept, gradient), *targets)
        return gradient


def _addresses(*arrays: np.ndarray) -> list[int]:
    return [array.ctypes.data for array in arrays]
