"""Convolutions on small planes, and their gradients, in planes.c, winograd.c and planes_gradient.c.

States lie in *blocks*, [blocks, H, W, C, lanes], with one state in each lane.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from worker.accelerated.kernels import ACTIVATIONS, call, library
from worker.accelerated.kernels.links import CELL, SOURCE, TAP, Geometry, Padding, sorted_links
from worker.accelerated.kernels.weights import rearranged
from worker.accelerated.kernels.winograd import Tiling, tiling

_FEWEST_STATES, _MOST_CELLS = 4, 400
"""With fewer states, too many lanes are empty. With more cells, a block does not fit the cache."""

Layer = nn.Conv2d | nn.Linear


def can_take(states: Tensor, fewest: int = _FEWEST_STATES) -> bool:
    """The tensors of an export are of another type."""
    is_plain = type(states) is Tensor and states.is_cpu and states.dtype == torch.float32
    if not (is_plain and states.dim() == 4) or torch.is_autocast_enabled("cpu"):
        return False
    return len(states) >= fewest and math.prod(states.shape[2:]) <= _MOST_CELLS and library() is not None


def into_blocks(states: Tensor) -> Tensor:
    """From [N, C, H, W]. Spare lanes hold zeros."""
    lanes, cells = _constant("lanes"), states.movedim(1, -1).contiguous()
    blocks = cells.new_empty(-(-len(cells) // lanes), *cells.shape[1:], lanes)
    call("planes_into_blocks", len(cells), cells.shape[1:].numel(), *_addresses(cells, blocks))
    return blocks


def out_of_blocks(blocks: Tensor, count: int, copies: int = 1) -> Tensor:
    """The first `count` states of each copy, [copies · count, C, H, W], with the channels last in memory."""
    cells, size = blocks.new_empty(copies * count, *blocks.shape[1:-1]), blocks.shape[1:-1].numel()
    for copy in range(copies):
        own = cells.data_ptr() + 4 * copy * count * size, blocks.data_ptr() + 4 * copy * blocks.numel() // copies
        call("planes_out_of_blocks", count, size, *own)
    return cells.movedim(-1, 1)


def convolve(
    layers: Sequence[Any], blocks: Tensor, activation: str | None = None, padding: Padding = (0, 0, 0, 0)
) -> Tensor:
    """The results of each layer, one after the other. The `padding` adds to theirs. A dense layer reads all cells."""
    if isinstance(layers[0], nn.Linear):
        blocks = blocks.view(len(blocks), 1, 1, -1, blocks.shape[-1])
    geometry, outputs = _geometry(layers[0], blocks, padding), len(layers[0].weight)
    results = blocks.new_empty(len(layers), len(blocks), *geometry.result, outputs, blocks.shape[-1])
    for layer, result in zip(layers, results, strict=True):
        _apply(layer, geometry, CELL, activation, blocks, result)
    return results.flatten(0, 1)


def input_gradient(layer: Layer, inputs: Tensor, gradient: Tensor, padding: Padding) -> Tensor:
    """From the `gradient` before the layer's activation."""
    _apply(layer, _geometry(layer, inputs, padding), SOURCE, None, gradient, result := torch.empty_like(inputs))
    return result


def before_activation(outputs: Tensor, gradient: Tensor, activation: str | None) -> Tensor:
    """Takes the `gradient` back through the activation, in place, and returns that of the bias."""
    channels, cells = outputs.shape[3], outputs.shape[:3].numel()
    of_bias = outputs.new_empty(channels)
    call("planes_before_activation", cells, channels, ACTIVATIONS[activation], *_addresses(outputs, gradient, of_bias))
    return of_bias


def weight_gradient(layer: Layer, inputs: Tensor, gradient: Tensor, padding: Padding) -> Tensor:
    geometry, weight, lanes = _geometry(layer, inputs, padding), layer.weight, _constant("lanes")
    if tiles := _tiling(layer, geometry):
        inputs, gradient = _spread(inputs, tiles.tile, tiles.spread), _spread(gradient, tiles.tile, tiles.gather.T)
    links = sorted_links(len(tiles.lift) if tiles else geometry, TAP)
    taps = inputs.new_zeros(len(links[0]) - 1, weight.shape[1], -(-len(weight) // lanes) * lanes)
    call("planes_weight_gradient", *_fields(links, None, taps, None, inputs, gradient), len(taps))
    if tiles:
        taps = (tiles.lift.T @ taps.flatten(1)).view(-1, *taps.shape[1:])
    return taps[..., : len(weight)].permute(2, 1, 0).reshape(weight.shape)


def gated(states: Tensor, changes: Tensor, gates: Tensor) -> Tensor:
    """elu(state + change · sigmoid(gate)), for each of several changes of the states. It overwrites those."""
    call("planes_gated", len(changes) // len(states), states.shape[:-1].numel(), *_addresses(states, gates, changes))
    return changes


def _apply(layer: Layer, geometry: Geometry, towards: int, activation: str | None, x: Tensor, y: Tensor) -> None:
    """Forwards, `towards` the cells of the result, or backwards, towards their sources."""
    tiles, is_forwards = _tiling(layer, geometry), towards == CELL

    def arranged(weight: Tensor) -> Tensor:
        if not is_forwards:  # Backwards, Winograd's convolution is one with the filters turned round.
            weight = (weight.flip(2, 3) if tiles else weight).transpose(0, 1)
        taps = _in_groups(weight.reshape(*weight.shape[:2], -1).permute(2, 0, 1))
        return tiles.lift @ taps.flatten(1) if tiles else taps

    weights = rearranged(layer, [layer.weight], arranged, (towards, geometry))
    links = sorted_links(len(tiles.lift) if tiles else geometry, towards)
    fields = _fields(links, activation, weights, layer.bias if is_forwards else None, x, y)
    if tiles:
        fields[2] = len(tiles.lift)
        call("winograd_convolve", *fields, x.shape[1], tiles.tile, tiles.patch, *_addresses(tiles.spread, tiles.gather))
    else:
        call("planes_layer", *fields)


def _fields(
    links: Any, activation: str | None, weights: Tensor, bias: Tensor | None, x: Tensor, y: Tensor
) -> list[int]:
    """Of planes.h's `Layer`."""
    sizes = len(x), x.shape[1] * x.shape[2], y.shape[1] * y.shape[2], x.shape[3], y.shape[3]
    return [*sizes, ACTIVATIONS[activation], *(part.ctypes.data for part in links), *_addresses(weights, bias, x, y)]


def _geometry(layer: Layer, blocks: Tensor, padding: Padding) -> Geometry:
    if not isinstance(layer, nn.Conv2d):
        return Geometry((1, 1), (1, 1), (1, 1), padding)
    (left, right, top, bottom), (down, across) = padding, map(int, layer.padding)
    padding = left + across, right + across, top + down, bottom + down
    return Geometry(tuple(blocks.shape[1:3]), layer.kernel_size, layer.stride, padding)


def _tiling(layer: Layer, geometry: Geometry) -> Tiling | None:
    """For a 3×3 layer that keeps the shape of square planes."""
    width, (outputs, inputs) = geometry.plane[0], layer.weight.shape[:2]
    return tiling(width) if geometry == ((width, width), (3, 3), (1, 1), (1, 1, 1, 1)) and outputs == inputs else None


def _spread(blocks: Tensor, tile: int, matrix: Tensor) -> Tensor:
    (count, width, _, channels, lanes), matrix = blocks.shape, matrix.contiguous()
    points = blocks.new_empty(count * (width // tile) ** 2, tile + 2, tile + 2, channels, lanes)
    call("winograd_spread", count, channels, width, tile, matrix.shape[1], *_addresses(matrix, blocks, points))
    return points


def _in_groups(matrices: Tensor) -> Tensor:
    """In the kernels' order, [taps, groups, inputs, group]."""
    group = _constant("group")
    return nn.functional.pad(matrices, (0, 0, 0, -matrices.shape[1] % group)).unflatten(1, (-1, group)).mT


def _addresses(*tensors: Tensor | None) -> list[int]:
    return [0 if tensor is None else tensor.data_ptr() for tensor in tensors]


@functools.cache
def _constant(name: str) -> int:
    return getattr(library(), name)()
