"""SAC's two critics, which are most of its arithmetic."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from worker.nets.kernels.dense import Layer
from worker.nets.precision import training_precision

_through_relu = torch.ops.aten.threshold_backward


class TwinCritics(nn.Module):
    """Two independent networks with two hidden ReLU layers, run as one batched product per layer."""

    def __init__(self, inputs: int, hidden: int, bfloat16: bool = False) -> None:
        super().__init__()
        self._bfloat16 = bfloat16
        shapes = list(itertools.pairwise((inputs, hidden, hidden, 1)))
        self.weights = nn.ParameterList(torch.randn(2 * rows, columns) / rows**0.5 for rows, columns in shapes)
        self.biases = nn.ParameterList(torch.zeros(2 * columns) for _, columns in shapes)

    def layers(self, twin: int, of: Callable[[Tensor], np.ndarray]) -> list[Layer]:
        """As `dense_layers`."""
        pairs = zip(self.weights, self.biases, strict=True)
        return [(np.split(of(weight), 2)[twin].T, np.split(of(bias), 2)[twin]) for weight, bias in pairs]

    def forward(self, states: Tensor, actions: Tensor, frozen: bool = False) -> Tensor:
        """[2, N]. With `frozen`, a gradient reaches only the inputs."""
        parameters = (part.detach() if frozen else part for part in self.parameters())
        precision = training_precision(self._bfloat16 and self.training, states.device)
        return _Values.apply(torch.cat([states, actions], 1), precision, *parameters)


class _Values(torch.autograd.Function):
    """Autograd's own backward pass takes twice as long, on copies between precisions and memory orders.

    The inputs and the values stay float32. Only what lies between them has the given precision.
    """

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, precision: torch.dtype, *parameters: Tensor) -> Tensor:
        w1, w2, w3 = (weight.unflatten(0, (2, -1)) for weight in parameters[:3])
        b1, b2, b3 = (bias.view(2, 1, -1) for bias in parameters[3:])
        inputs, w2, w3 = inputs.expand(2, -1, -1), w2.to(precision), w3.view(2, 1, -1)
        h1 = torch.baddbmm(b1, inputs, w1).to(precision).relu_()
        h2 = torch.baddbmm(b2.to(precision), h1, w2).relu_()
        ctx.save_for_backward(inputs, h1, h2, w1, w2, w3)
        return torch.baddbmm(b3, w3, h2.float().mT)[:, 0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, h1, h2, w1, w2, w3 = ctx.saved_tensors
        d3 = gradient[..., None].to(h2.dtype)
        d2 = _through_relu(d3 @ w3.to(h2.dtype), h2, 0)
        d1 = _through_relu(d2 @ w2.mT, h1, 0)
        to_inputs = (d1 @ w1.to(h1.dtype).mT).float().sum(0) if ctx.needs_input_grad[0] else None
        if not ctx.needs_input_grad[2]:
            return to_inputs, *[None] * 7
        weights = inputs.to(h1.dtype).mT @ d1, h1.mT @ d2, (d3.mT @ h2).mT
        biases = d1.sum(1), d2.sum(1), gradient.sum(1)
        return to_inputs, None, *(part.flatten(0, 1) for part in weights), *(part.flatten() for part in biases)
