"""A policy's tensors as the flat vectors that the servers hold."""

import itertools
from collections.abc import Iterable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from ps.messages import Vectors
from worker.common.errors import InputError
from worker.run.checkpoints import Checkpoint, Shapes

WEIGHTS = "weights"
STATISTICS = "statistics"
"""The float64 buffers: the normalisers' sums. Workers change them and send the difference."""
BUFFERS = "buffers"
"""The other buffers, such as BatchNorm's running means, which are shared in the same way."""
TARGET = "target"


def tensors_of(module: nn.Module) -> dict[str, dict[str, Tensor]]:
    saved = module.state_dict().keys()
    buffers = {name: b for name, b in module.named_buffers() if name in saved and b.is_floating_point()}
    groups: dict[str, dict[str, Tensor]] = {WEIGHTS: dict(module.named_parameters()), STATISTICS: {}, BUFFERS: {}}
    for name, buffer in buffers.items():
        groups[STATISTICS if buffer.dtype == torch.float64 else BUFFERS][name] = buffer
    return {name: tensors for name, tensors in groups.items() if tensors}


def shapes_of(module: nn.Module) -> Shapes:
    return {
        vector: {name: list(tensor.shape) for name, tensor in tensors.items()}
        for vector, tensors in tensors_of(module).items()
    }


def flatten(module: nn.Module) -> Vectors:
    """Turn the module's tensors into views of flat vectors, so that writing a vector sets them all."""
    vectors = {}
    for name, group in tensors_of(module).items():
        tensors = list(group.values())
        vectors[name] = torch.cat([tensor.detach().reshape(-1) for tensor in tensors])
        for tensor, piece in zip(tensors, vectors[name].split([t.numel() for t in tensors]), strict=True):
            tensor.data = piece.view(tensor.shape)
    for layer in module.modules():
        if type(layer) is nn.Linear and layer.bias is not None and layer.bias.is_cuda and layer.bias.data_ptr() % 16:
            layer.forward = partial(_with_aligned_bias, layer)  # type: ignore[method-assign]
    return vectors


def _with_aligned_bias(layer: nn.Linear, inputs: Tensor) -> Tensor:
    """cuBLASLt's fast path wants a bias at a multiple of 16 bytes. Padding the vector would change stored ones."""
    return nn.functional.linear(inputs, layer.weight, layer.bias.clone())


def check_shapes(module: nn.Module, checkpoint: Checkpoint) -> None:
    ours, theirs = (
        [f"{name} {shape}" for tensors in shapes.values() for name, shape in tensors.items()]
        for shapes in (shapes_of(module), checkpoint.shapes)
    )
    stored = {name for tensors in checkpoint.shapes.values() for name in tensors}
    names = {name for tensors in shapes_of(module).values() for name in tensors}
    if stored < names:
        raise InputError(f"the checkpoint is of another network: it lacks {min(names - stored)}")
    for own, saved in itertools.zip_longest(ours, theirs, fillvalue="nothing"):
        if own != saved:
            raise InputError(f"the checkpoint is of another network: it has {saved} where this one has {own}")


def load_weights(module: nn.Module, checkpoint: Checkpoint) -> None:
    check_shapes(module, checkpoint)
    for name, group in tensors_of(module).items():
        pieces = checkpoint.snapshot.vectors[name].split([tensor.numel() for tensor in group.values()])
        for tensor, piece in zip(group.values(), pieces, strict=True):
            tensor.data.copy_(piece.view(tensor.shape))


def copy_of_buffers(vectors: Vectors, names: Iterable[str] = (STATISTICS, BUFFERS)) -> Vectors:
    return {name: vectors[name].clone() for name in names if name in vectors}


def changes_since(before: Vectors, vectors: Vectors) -> Vectors:
    return {name: vectors[name] - earlier for name, earlier in before.items()}


def mean_of(parts: Sequence[Vectors]) -> Vectors:
    return {name: torch.stack([part[name] for part in parts]).mean(0) for name in parts[0]}


def share_buffers(source: nn.Module, copy: nn.Module) -> None:
    for original, buffer in zip(source.buffers(), copy.buffers(), strict=True):
        buffer.data = original.data
