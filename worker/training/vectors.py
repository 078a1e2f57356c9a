"""A policy's tensors as the flat vectors that the servers hold."""

import itertools
import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ps.messages import Vectors
from worker.common.errors import InputError
from worker.run.checkpoints import Checkpoint, Shapes

WEIGHTS = "weights"
STATISTICS = "statistics"
"""The float64 buffers: the normalisers' sums. Workers change them and send the difference."""
BUFFERS = "buffers"
"""The other floats, such as BatchNorm's running means, which are shared in the same way.

So is each other type of buffer, in a vector such as buffers.int64.
"""
BOOLEANS = f"{BUFFERS}.bool"
TARGET = "target"
_FLOATS = {WEIGHTS, STATISTICS, BUFFERS}
_HELD_AS = {
    torch.bool: torch.int8,
    torch.uint16: torch.int16,
    torch.uint32: torch.int32,
    torch.uint64: torch.int64,
    torch.complex64: torch.float32,
    torch.complex128: torch.float64,
}
"""For the types that cannot be subtracted or sent."""
_IN_A_VECTOR = "lies_in_a_vector"


def tensors_of(module: nn.Module) -> dict[str, dict[str, Tensor]]:
    saved = module.state_dict().keys()
    groups: dict[str, dict[str, Tensor]] = {WEIGHTS: dict(module.named_parameters()), STATISTICS: {}, BUFFERS: {}}
    for name, buffer in module.named_buffers():
        if name in saved:
            groups.setdefault(_vector_for(buffer.dtype), {})[name] = buffer
    return {name: tensors for name, tensors in groups.items() if tensors}


def _vector_for(dtype: torch.dtype) -> str:
    if dtype.is_floating_point:
        return STATISTICS if dtype == torch.float64 else BUFFERS
    return BUFFERS + str(dtype).removeprefix("torch")


def buffers_in(vectors: Iterable[str]) -> list[str]:
    """The names of all but the weights and the statistics."""
    return [name for name in vectors if name.startswith(BUFFERS)]


def shapes_of(module: nn.Module) -> Shapes:
    return {
        vector: {name: list(tensor.shape) for name, tensor in tensors.items()}
        for vector, tensors in tensors_of(module).items()
    }


def flatten(module: nn.Module) -> Vectors:
    """Turn the module's tensors into views of flat vectors, so that writing a vector sets them all."""
    vectors = {}
    for name, group in tensors_of(module).items():
        vector = torch.cat([tensor.detach().reshape(-1) for tensor in group.values()])
        vectors[name] = vector.view(_HELD_AS[vector.dtype]) if vector.dtype in _HELD_AS else vector
        for tensor, piece in _pieces(vectors[name], group):
            tensor.data = piece
            vars(tensor)[_IN_A_VECTOR] = True
    for layer in module.modules():
        if type(layer) is nn.Linear and layer.bias is not None and layer.bias.is_cuda and layer.bias.data_ptr() % 16:
            layer.forward = partial(_with_aligned_bias, layer)  # type: ignore[method-assign]
    return vectors


def _kept_in_its_vector(module: nn.Module, name: str, new: Tensor | None) -> Any:
    """`self.mean = …` would take that buffer out of its vector, and so out of all other processes and checkpoints."""
    old: Any = getattr(module, name, None)
    if new is old or not hasattr(old, _IN_A_VECTOR):
        return None
    if new is None or new.shape != old.shape or not torch.can_cast(new.dtype, old.dtype):
        raise InputError(
            f"the buffer {name} of {type(module).__name__} is shared and saved, so it must keep its shape "
            f"{list(old.shape)} and its type {old.dtype}. Register one that need not with persistent=False."
        )
    place, values = old.data, new.detach().clone()
    old.data = place.clone()  # The caller, or autograd, may still need it.
    vars(place)[_IN_A_VECTOR] = vars(old).pop(_IN_A_VECTOR)
    return place.copy_(values)


nn.modules.module.register_module_buffer_registration_hook(_kept_in_its_vector)


def _pieces(vector: Tensor, group: dict[str, Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Each tensor, with the view of the `vector` that stands for it."""
    tensors = list(group.values())
    typed = vector.view(tensors[0].dtype) if vector.dtype == _HELD_AS.get(tensors[0].dtype) else vector
    pieces = typed.split([tensor.numel() for tensor in tensors])
    return [(tensor, piece.view(tensor.shape)) for tensor, piece in zip(tensors, pieces, strict=True)]


def _with_aligned_bias(layer: nn.Linear, inputs: Tensor) -> Tensor:
    """cuBLASLt's fast path wants a bias at a multiple of 16 bytes. Padding the vector would change stored ones."""
    return nn.functional.linear(inputs, layer.weight, layer.bias.clone())


def check_shapes(module: nn.Module, checkpoint: Checkpoint) -> None:
    needed = shapes_of(module)
    if checkpoint.shapes.keys() <= _FLOATS:  # Format 1 kept nothing else.
        needed = {vector: tensors for vector, tensors in needed.items() if vector in _FLOATS}
    ours, theirs = (
        [f"{name} {shape}" for tensors in shapes.values() for name, shape in tensors.items()]
        for shapes in (needed, checkpoint.shapes)
    )
    stored = {name for tensors in checkpoint.shapes.values() for name in tensors}
    names = {name for tensors in needed.values() for name in tensors}
    if stored < names:
        raise InputError(f"the checkpoint is of another network: it lacks {min(names - stored)}")
    for own, saved in itertools.zip_longest(ours, theirs, fillvalue="nothing"):
        if own != saved:
            raise InputError(f"the checkpoint is of another network: it has {saved} where this one has {own}")


def load_weights(module: nn.Module, checkpoint: Checkpoint) -> None:
    check_shapes(module, checkpoint)
    own = {name: tensor for group in tensors_of(module).values() for name, tensor in group.items()}
    for vector, names in checkpoint.shapes.items():
        for tensor, piece in _pieces(checkpoint.snapshot.vectors[vector], {name: own[name] for name in names}):
            tensor.data.copy_(piece)


def copy_of_buffers(vectors: Vectors, names: Iterable[str] | None = None) -> Vectors:
    names = [STATISTICS, *buffers_in(vectors)] if names is None else names
    return {name: vectors[name].clone() for name in names if name in vectors}


def changes_since(before: Vectors, vectors: Vectors) -> Vectors:
    return {name: _change(old, vectors[name]) for name, old in before.items()}


def _change(old: Tensor, new: Tensor) -> Tensor:
    """A mask may hold infinities, whose difference would be NaN."""
    change = (new - old).masked_fill_(new == old, 0)
    if not math.isfinite(change.sum()) and (old.isinf() & new.isfinite()).any():
        raise InputError(
            "a buffer of the network went from an infinite value to a finite one. Workers share a buffer by adding "
            "up its changes, so start it at a finite value, or register it with persistent=False."
        )
    return change


def mean_of(parts: Sequence[Vectors]) -> Vectors:
    """Integers are the first part's, since a mean of indices is no index."""
    return {
        name: torch.stack([part[name] for part in parts]).mean(0) if name in _FLOATS else first
        for name, first in parts[0].items()
    }


def share_buffers(source: nn.Module, copy: nn.Module) -> None:
    for original, buffer in zip(source.buffers(), copy.buffers(), strict=True):
        buffer.data = original.data
