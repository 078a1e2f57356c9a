"""Learning from the convolutions that acting has already computed, which saves a quarter of the arithmetic."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from worker.nets.layers import concatenate

_BACKWARD: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "elu": lambda gradient, output: torch.ops.aten.elu_backward(gradient, 1, 1, 1, True, output),
    "relu": lambda gradient, output: torch.ops.aten.threshold_backward(gradient, output, 0),
    "tanh": torch.ops.aten.tanh_backward,
}


class Tape:
    """The activations of a stack of convolutions, for every batch in turn. The weights must not change meanwhile."""

    def __init__(self, layers: nn.Sequential, activation: str) -> None:
        self._layers, self._activation = layers, activation
        self._outputs: dict[nn.Module, list[Tensor]] = {layer: [] for layer in layers if isinstance(layer, nn.Conv2d)}

    def __call__(self, planes: Tensor) -> Tensor:
        """It records without gradients. With them, it takes all the batches at once, and replays."""
        layers = iter(self._layers)
        for layer in layers:
            if layer not in self._outputs:
                planes = layer(planes)
            elif torch.is_grad_enabled():
                next(layers)
                known = concatenate(self._outputs[layer])
                planes = _Known.apply(planes, layer.weight, layer.bias, layer, [known], self._activation)
            else:
                planes = next(layers)(layer(planes))
                self._outputs[layer].append(planes)
        return planes


class _Known(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, planes: Tensor, weight: Tensor, bias: Tensor, layer: nn.Conv2d, known: list[Tensor], activation: str
    ) -> Tensor:
        """The output comes in a list, so that autograd does not take it for an input."""
        ctx.save_for_backward(planes, weight, known[0])
        ctx.layer, ctx.activation = layer, activation
        return known[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (planes, weight, output), layer = ctx.saved_tensors, ctx.layer
        gradient = _BACKWARD[ctx.activation](gradient, output)
        geometry = layer.stride, layer.padding, layer.dilation, False, (0, 0), 1
        inputs = planes.to(output.dtype), weight.to(output.dtype)
        gradients = torch.ops.aten.convolution_backward(
            gradient, *inputs, [len(weight)], *geometry, ctx.needs_input_grad[:3]
        )
        return *gradients, None, None, None
