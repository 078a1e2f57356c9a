"""A 3×3 convolution that keeps the planes' shape, and its gradients, in convolution.c."""

from typing import Any

import torch
from torch import Tensor, nn

from worker.accelerated.autograd import differentiable_gradients
from worker.accelerated.kernels import call, library

PACKAGE = "tiled"
_WIDEST_VECTOR = 16
_LIFT_A_LINE = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
"""To the points 0, ±1, ±2 and infinity, which the transforms in tiles.h use."""
_LIFT = torch.kron(_LIFT_A_LINE, _LIFT_A_LINE)


def can_take(states: Tensor, channels: int) -> bool:
    """The tensors of an export are of another type."""
    is_plain = type(states) is Tensor and states.is_cpu and states.dtype == torch.float32
    fits = channels > 0 and channels % _WIDEST_VECTOR == 0
    is_exact = not torch.is_autocast_enabled("cpu")
    return is_plain and is_exact and fits and len(states) > 0 and library(PACKAGE) is not None


def lifted(*weights: Tensor) -> Tensor:
    """[layers, 36 points, inputs · outputs]"""
    return _LIFT @ torch.stack(weights).permute(0, 3, 4, 2, 1).flatten(1, 2).flatten(2)


def convolve(layer: nn.Module, planes: Tensor, is_residual: bool = False) -> Tensor:
    """layer(planes), or planes + layer(relu(planes))."""
    cells = planes.movedim(1, -1)
    cells = cells if cells[0].is_contiguous() else cells.contiguous()
    return _Convolution.apply(cells, layer.weight, layer.bias, is_residual).movedim(-1, 1)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cells: Tensor, weight: Tensor, bias: Tensor, is_residual: bool) -> Tensor:
        """The cells are [N, H, W, C]. There may be gaps between the states."""
        results = cells.new_empty(cells.shape)
        ctx.save_for_backward(cells, weight, bias)
        ctx.is_residual = is_residual
        _run("convolution_forward", cells, is_residual, lifted(weight), bias, results)
        return results

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        cells, weight, bias = inputs = ctx.saved_tensors
        if torch.is_grad_enabled():  # The gradient is itself to be differentiated.
            planes = cells.movedim(-1, 1)
            results = torch.conv2d(planes.relu() if ctx.is_residual else planes, weight, bias, padding=1).movedim(1, -1)
            return *differentiable_gradients(
                [results + cells if ctx.is_residual else results], inputs, [gradient]
            ), None
        turned = lifted(weight.flip(2, 3).transpose(0, 1))[0]
        of_cells, of_filters, of_bias = (
            cells.new_empty(cells.shape),
            torch.zeros_like(turned),
            cells.new_zeros(len(weight)),
        )
        _run(
            "convolution_backward", cells, ctx.is_residual, turned, of_bias, of_cells, gradient.contiguous(), of_filters
        )
        return of_cells, (_LIFT.T @ of_filters).view(3, 3, *weight.shape[:2]).permute(3, 2, 0, 1), of_bias, None


def _run(kernel: str, cells: Tensor, is_residual: bool, *tensors: Tensor) -> None:
    places = (tensor.data_ptr() for tensor in (cells, *tensors))
    call(kernel, len(cells), cells.stride(0), *cells.shape[1:], is_residual, *places, package=PACKAGE)
