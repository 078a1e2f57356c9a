"""The layers of a learned model in planes.c, without gradients.

States lie in *blocks*, [blocks, H, W, C, lanes], with one state in each lane.
"""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from worker.accelerated.kernels import ACTIVATIONS, call, library
from worker.accelerated.kernels.weights import rearranged
from worker.accelerated.kernels.winograd import along_one_axis, transforms

_SIDES = (4, 5, 6)
_FEWEST_STATES = 4
"""With fewer, too many lanes are empty."""

Layer = nn.Conv2d | nn.Linear


def can_take(states: Tensor) -> bool:
    """The tensors of an export are of another type."""
    is_plain = type(states) is Tensor and states.is_cpu and states.dtype == torch.float32
    if not (is_plain and states.dim() == 4) or torch.is_grad_enabled():
        return False
    count, _, height, width = states.shape
    return count >= _FEWEST_STATES and height == width and height in _SIDES and library() is not None


def into_blocks(states: Tensor) -> Tensor:
    lanes, cells = _constant("lanes"), states.movedim(1, -1)
    if missing := -len(states) % lanes:
        cells = torch.cat([cells, cells.new_zeros(missing, *cells.shape[1:])])
    return cells.unflatten(0, (-1, lanes)).movedim(1, -1).contiguous()


def out_of_blocks(blocks: Tensor, copies: int, count: int) -> Tensor:
    """The first `count` states of each copy, [copies · count, …], with the channels last."""
    states = blocks.movedim(-1, 1).reshape(copies, -1, *blocks.shape[1:-1])
    return states[:, :count].flatten(0, 1)


def convolve(layers: Sequence[nn.Module], blocks: Tensor, activation: str | None = None) -> Tensor:
    """The results of each 3×3 layer, one after the other."""
    count, side, _, channels, _ = blocks.shape
    results, (spread, gather) = blocks.new_empty(len(layers), *blocks.shape), _matrices(side)
    for layer, result in zip(layers, results, strict=True):
        assert isinstance(layer, nn.Conv2d)
        filters = _weights(layer, lambda w: (transforms(side, side)[1] @ w.view(-1, 9).T).view(-1, channels, channels))
        tensors = spread, gather, filters, layer.bias, blocks, result
        call("planes_convolve", count, side, channels, ACTIVATIONS[activation], *_addresses(*tensors))
    return results.flatten(0, 1)


def dense(layer: Layer, blocks: Tensor, activation: str | None = None) -> Tensor:
    """Over the last axis before the lanes, so a 1×1 convolution is one too."""
    outputs, inputs = layer.weight.shape[:2]
    result = blocks.new_empty(*blocks.shape[:-2], outputs, blocks.shape[-1])
    tensors = _weights(layer, lambda weight: weight.view(1, outputs, inputs)), layer.bias, blocks, result
    call("planes_dense", blocks.shape[:-2].numel(), inputs, outputs, ACTIVATIONS[activation], *_addresses(*tensors))
    return result


def gated(states: Tensor, changes: Tensor, gates: Tensor) -> Tensor:
    """elu(state + change · sigmoid(gate)), for each of several changes of the states. It overwrites those."""
    call("planes_gated", len(changes) // len(states), states.shape[:-1].numel(), *_addresses(states, gates, changes))
    return changes


def _weights(layer: Layer, as_matrices: Callable[[Tensor], Tensor]) -> Tensor:
    """In the kernels' order, [matrices, groups, inputs, group]."""

    def in_groups(weight: Tensor) -> Tensor:
        matrices, group = as_matrices(weight), _constant("group")
        return nn.functional.pad(matrices, (0, 0, 0, -matrices.shape[1] % group)).unflatten(1, (-1, group)).mT

    return rearranged(layer, [layer.weight], in_groups)


def _addresses(*tensors: Tensor | None) -> list[int]:
    return [tensor.data_ptr() for tensor in tensors if tensor is not None]


@functools.cache
def _matrices(side: int) -> tuple[Tensor, Tensor]:
    spread, _, gather = (torch.from_numpy(matrix).float().contiguous() for matrix in along_one_axis(side))
    return spread, gather


@functools.cache
def _constant(name: str) -> int:
    return getattr(library(), name)()
