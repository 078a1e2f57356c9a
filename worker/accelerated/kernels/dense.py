"""A stack of dense layers in dense.c, for gradients that are worked out by hand."""

from array import array
from collections.abc import Sequence

import numpy as np
import torch

from worker.accelerated.kernels import ACTIVATIONS, call

Layer = tuple[np.ndarray, np.ndarray]
"""A weight [outputs, inputs] in either order of memory, and a bias, which is empty if the layer has none."""
_PADDING = 16
"""Each hidden layer's outputs are rounded up to whole vectors."""


class CompiledNetwork:
    """As `DenseNetwork`. With `bfloat16`, large products use that where the processor has it."""

    def __init__(
        self, layers: Sequence[Layer], activation: str, gradients: Sequence[Layer] = (), bfloat16: bool = False
    ) -> None:
        self._arrays = layers, gradients  # The tables hold only their addresses.
        self._frozen, self._learning = _table(layers, ()), _table(layers, gradients)
        self._options = len(layers), ACTIVATIONS[activation], bfloat16
        self._outputs = len(layers[-1][0])
        self._hidden_units = sum(len(weight) for weight, _ in layers[:-1])
        self._inputs, self._hidden = np.zeros((0, 0), np.float32), np.zeros(0, np.float32)
        self._hidden_address = 0

    def forward(self, values: np.ndarray) -> np.ndarray:
        self._inputs = np.ascontiguousarray(values, np.float32)
        outputs = np.empty((len(values), self._outputs), np.float32)
        call("dense_forward", *self.pass_of(self._inputs, outputs))
        return outputs

    def backward(self, gradient: np.ndarray) -> None:
        gradient = np.ascontiguousarray(gradient, np.float32)
        call("dense_backward", *self.pass_of(self._inputs, gradient))

    def backward_to_inputs(
        self, gradient: np.ndarray, first: int = 0, end: int | None = None, learns: bool = False
    ) -> np.ndarray:
        """To those columns of the inputs. Unless it `learns`, it leaves the weights' gradients as they are."""
        result = np.empty((len(gradient), (end or self._inputs.shape[1]) - first), np.float32)
        gradient, wanted = np.ascontiguousarray(gradient, np.float32), (result.ctypes.data, first, result.shape[1])
        call("dense_backward", *self.pass_of(self._inputs, gradient, learns)[:-3], *wanted)
        return result

    def pass_of(self, inputs: np.ndarray, outputs: np.ndarray, learns: bool = True) -> tuple[int, ...]:
        """The fields of dense.h's `Pass`, for no gradient of the inputs."""
        if len(self._hidden) < (size := len(inputs) * self._hidden_units + _PADDING * self._options[0]):
            self._hidden = torch.zeros(size).numpy()  # Unlike NumPy, torch aligns it with the cache's lines.
            self._hidden_address = self._hidden.ctypes.data
        table = (self._learning if learns else self._frozen).buffer_info()[0]
        return (
            table,
            *self._options,
            len(inputs),
            inputs.ctypes.data,
            self._hidden_address,
            outputs.ctypes.data,
            0,
            0,
            0,
        )


def _table(layers: Sequence[Layer], gradients: Sequence[Layer]) -> array:
    """dense.h's `Layer` for each. A gradient must lie in memory as its weight does."""
    table = array("q")
    for index, (weight, bias) in enumerate(layers):
        outputs, inputs = weight.shape
        strides = (1, inputs) if weight.flags.c_contiguous else (outputs, 1)
        targets = map(_address, gradients[index]) if gradients else [0, 0]
        table.extend([inputs, outputs, weight.ctypes.data, *strides, _address(bias), *targets])
    return table


def _address(part: np.ndarray) -> int:
    return part.ctypes.data if part.size else 0
