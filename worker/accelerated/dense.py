"""Small dense networks in NumPy. On a few rows, torch spends most of its time on dispatch."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from worker.accelerated.kernels import library
from worker.accelerated.kernels.dense import CompiledNetwork, Layer
from worker.nets.normaliser import LIMIT
from worker.nets.preprocessing import Preprocessing
from worker.settings import Settings

Map = Callable[[np.ndarray], np.ndarray]

_ACTIVATIONS: dict[str, tuple[Map, Map]] = {
    "elu": (lambda x: np.maximum(x, np.expm1(np.minimum(x, 0))), lambda y: np.minimum(y, 0) + 1),
    "relu": (lambda x: np.maximum(x, 0), lambda y: y > 0),
    "tanh": (np.tanh, lambda y: 1 - y * y),
}
"""Each function, and its slope in terms of its output."""


def array_normaliser(preprocessing: Preprocessing) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """With the statistics as they are now: from the arrays of a batch to flat rows."""
    statistics = [[part.numpy() for part in normaliser.mean_and_inverse_std()] for normaliser in preprocessing.each]
    scale = np.float32(preprocessing.image_scale)

    def standardised(batch: np.ndarray, index: int) -> np.ndarray:
        if not statistics:
            return batch
        mean, inverse_std = statistics[index]
        return np.minimum(np.maximum((batch - mean) * inverse_std, -LIMIT), LIMIT)

    def normalise(image: np.ndarray, vector: np.ndarray) -> np.ndarray:
        vector = standardised(preprocessing.without_mask(vector), 1)
        if not image.size:
            return vector
        return np.concatenate([standardised(image * scale, 0).reshape(len(image), -1), vector], 1)

    return normalise


def as_array(weight: Tensor) -> np.ndarray:
    return weight.detach().numpy()


def dense_layers(*modules: nn.Module, of: Callable[[Tensor], np.ndarray] = as_array) -> list[Layer]:
    """Their own memory, which follows their updates, or what belongs to each parameter, such as its gradient."""
    linear = (layer for module in modules for layer in module.modules() if isinstance(layer, nn.Linear))
    return [(of(layer.weight), np.zeros(0) if layer.bias is None else of(layer.bias)) for layer in linear]


def dense_network(
    settings: Settings, *modules: nn.Module, gradients: Mapping[Tensor, np.ndarray] | None = None
) -> "DenseNetwork | CompiledNetwork":
    kind = CompiledNetwork if library() else DenseNetwork
    targets = dense_layers(*modules, of=gradients.__getitem__) if gradients else []
    return kind(dense_layers(*modules), settings.activation, targets)


def gradient_memory(network: nn.Module) -> tuple[Tensor, dict[Tensor, np.ndarray]]:
    """A flat vector, and the part of it that belongs to each parameter."""
    sizes = {weight: weight.numel() for weight in network.parameters()}
    vector = torch.zeros(sum(sizes.values()))
    pieces = zip(sizes, vector.split(list(sizes.values())), strict=True)
    return vector, {weight: piece.view_as(weight).numpy() for weight, piece in pieces}


class DenseNetwork:
    """Every layer but the last is activated."""

    def __init__(self, layers: Sequence[Layer], activation: str, gradients: Sequence[Layer] = ()) -> None:
        self._weights, self._gradients = layers, gradients
        self._activate, self._slope = _ACTIVATIONS[activation]
        self._inputs: list[np.ndarray] = []

    def forward(self, values: np.ndarray) -> np.ndarray:
        self._inputs = []
        for index, (weight, bias) in enumerate(self._weights):
            self._inputs.append(self._activate(values) if index else values)
            values = self._inputs[-1].dot(weight.T)
            values += bias
        return values

    def backward(self, gradient: np.ndarray) -> None:
        """From a loss's gradient with respect to the last output of `forward`, this fills the `gradients`."""
        ones = np.ones(len(gradient), np.float32)
        for index in reversed(range(len(self._gradients))):
            gradient.T.dot(self._inputs[index], out=self._gradients[index][0])
            ones.dot(gradient, out=self._gradients[index][1])
            if index:
                gradient = gradient.dot(self._weights[index][0])
                gradient *= self._slope(self._inputs[index])
