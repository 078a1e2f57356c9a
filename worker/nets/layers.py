"""Initialised layers. A state is either planes [C, H, W] or a vector [C], and layers follow suit."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Init = Callable[[Tensor], Any]
Layer = TypeVar("Layer", bound=nn.Conv2d | nn.Linear)

he: Init = nn.init.kaiming_normal_
glorot: Init = nn.init.xavier_uniform_
orthogonal: Init = partial(nn.init.orthogonal_, gain=math.sqrt(2))

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "elu": partial(nn.ELU, inplace=True),
    "relu": partial(nn.ReLU, inplace=True),
    "tanh": nn.Tanh,
}


def _rows_of_norm(norm: float, weight: Tensor) -> None:
    weight.data = norm * nn.functional.normalize(torch.randn_like(weight), dim=1)


near_zero: Init = partial(_rows_of_norm, 0.01)
unit_norm: Init = partial(_rows_of_norm, 1.0)


def initialised(layer: Layer, init: Init) -> Layer:
    assert layer.bias is not None
    init(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def dense(inputs: int, outputs: int, init: Init = glorot) -> nn.Linear:
    return initialised(nn.Linear(inputs, outputs), init)


def dense_stack(inputs: int, widths: Sequence[int], activation: str = "elu") -> nn.Sequential:
    layers: list[nn.Module] = []
    for width in widths:
        layers += [dense(inputs, width), ACTIVATIONS[activation]()]
        inputs = width
    return nn.Sequential(*layers)


def state_layer(shape: Sequence[int], kernel: int, init: Init) -> nn.Conv2d | nn.Linear:
    """Maps a state to one of the same shape."""
    if len(shape) == 1:
        return dense(shape[0], shape[0])
    return initialised(nn.Conv2d(shape[0], shape[0], kernel, padding=kernel // 2), init)


def features(states: Tensor) -> Tensor:
    """Each state as one row. Planes lie channels-last in memory, so this order needs no copy."""
    return states.movedim(1, -1).flatten(1)


def concatenate(batches: Sequence[Tensor]) -> Tensor:
    """`torch.cat` that keeps the channels last in memory."""
    return torch.cat([batch.movedim(1, -1) for batch in batches]).movedim(-1, 1)


class PerOption(nn.ModuleList):
    """A layer with separate weights for each option."""

    def __init__(self, shape: Sequence[int], options: int, init: Init) -> None:
        super().__init__(state_layer(shape, 3, init) for _ in range(options))

    def forward(self, states: Tensor, options: Tensor | None) -> Tensor:
        """With no `options`, every option for every state: [A · N, …], option by option."""
        if options is None:
            return concatenate([layer(states) for layer in self])
        order = options.argsort()
        groups = states[order].split(options.bincount(minlength=len(self)).tolist())
        return concatenate([layer(group) for layer, group in zip(self, groups, strict=True)])[order.argsort()]


class Head(nn.Module):
    """From a state to one number."""

    def __init__(self, shape: Sequence[int], hidden: int) -> None:
        super().__init__()
        self.hidden = dense(math.prod(shape), hidden)
        self.output = dense(hidden, 1, near_zero)

    def forward(self, states: Tensor) -> Tensor:
        return self.output(nn.functional.elu(self.hidden(features(states)))).squeeze(1)
