"""The general core's convolutions in tower.c, without gradients."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from worker.accelerated.kernels import call
from worker.accelerated.kernels.tiled import convolution
from worker.accelerated.kernels.weights import rearranged


class Step(NamedTuple):
    """What the dynamics add to a tower."""

    gains: Tensor
    """[copies · N, C], for the first layer's result."""
    change: nn.Conv2d
    """1×1, on the last layer's result."""
    next_planes: Tensor
    """Receives the planes plus that change."""


def can_take(states: Tensor, channels: int) -> bool:
    return not torch.is_grad_enabled() and convolution.can_take(states, channels) and states.is_contiguous()


def pooled(layers: Sequence[Any], planes: Tensor, shifts: Tensor, step: Step | None = None) -> Tensor:
    """Each channel's mean and maximum after a convolution, a shift, and residual convolutions.

    The planes lie within rows of states, with the channels last. `shifts` has a row for each of several copies of
    those, which share the first layer.
    """
    count, channels, height, width = planes.shape
    filters = rearranged(layers[0], [layer.weight for layer in layers], convolution.lifted)
    biases = torch.stack([layer.bias for layer in layers])
    result = planes.new_empty(len(shifts), 2 * channels)
    of_step: Sequence[Tensor | None] = [None] * 4
    if step:
        of_step = step.gains, step.change.weight.flatten(1).T.contiguous(), step.change.bias, step.next_planes
    places = (
        0 if tensor is None else tensor.data_ptr() for tensor in (planes, filters, biases, shifts, result, *of_step)
    )
    row = (step.next_planes if step else planes).stride(0)  # That of a single state may be anything.
    sizes = count, len(shifts) // count, row, height, width, channels, len(layers)
    call("tower_forward", *sizes, *places, package=convolution.PACKAGE)
    return result
