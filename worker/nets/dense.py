"""Small dense networks in NumPy. On a few rows, torch spends most of its time on dispatch."""

from collections.abc import Callable, Mapping

import numpy as np
from torch import nn

from worker.config.settings import Settings
from worker.nets.encoder import Encoder

Map = Callable[[np.ndarray], np.ndarray]

_ACTIVATIONS: dict[str, tuple[Map, Map]] = {
    "elu": (lambda x: np.maximum(x, np.expm1(np.minimum(x, 0))), lambda y: np.minimum(y, 0) + 1),
    "relu": (lambda x: np.maximum(x, 0), lambda y: y > 0),
    "tanh": (np.tanh, lambda y: 1 - y * y),
}
"""Each function, and its slope in terms of its output."""


def is_dense(settings: Settings, head: nn.Linear) -> bool:
    """Whether a `DenseNetwork` can stand in for the encoder of these settings, with that head."""
    return settings.model == "MLP" and not settings.centred and not settings.bfloat16 and head.weight.is_cpu


class DenseNetwork:
    """An encoder's layers and a head. It reads their own memory, and so follows their updates."""

    def __init__(self, encoder: Encoder, head: nn.Linear, activation: str) -> None:
        self._layers = [*(layer for layer in encoder.body.modules() if isinstance(layer, nn.Linear)), head]
        self._weights = [(layer.weight.detach().numpy(), layer.bias.detach().numpy()) for layer in self._layers]
        self._activate, self._slope = _ACTIVATIONS[activation]
        self._inputs: list[np.ndarray] = []

    def forward(self, values: np.ndarray) -> np.ndarray:
        self._inputs = []
        for index, (weight, bias) in enumerate(self._weights):
            self._inputs.append(self._activate(values) if index else values)
            values = self._inputs[-1].dot(weight.T)
            values += bias
        return values

    def backward_into(self, gradients: Mapping[nn.Parameter, np.ndarray]) -> Callable[[np.ndarray], None]:
        """The result takes a loss's gradient with respect to the last output of `forward`, and fills `gradients`."""
        targets = [[gradients[part] for part in layer.parameters()] for layer in self._layers]

        def backward(gradient: np.ndarray) -> None:
            ones = np.ones(len(gradient), np.float32)
            for index in reversed(range(len(targets))):
                gradient.T.dot(self._inputs[index], out=targets[index][0])
                ones.dot(gradient, out=targets[index][1])
                if index:
                    gradient = gradient.dot(self._weights[index][0])
                    gradient *= self._slope(self._inputs[index])

        return backward
