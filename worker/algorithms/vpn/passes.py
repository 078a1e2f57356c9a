"""Searching from a few states at a time, which bounds the memory."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

FLOATS_PER_PASS = 420_000
"""So many fit a core's cache."""
_FLOATS_PER_PASS_ON_A_GPU = 16_000_000
"""There a pass costs mostly its launch, so only memory limits its size."""


def in_passes(
    search: Callable[[Tensor, Tensor | None], Tensor], states: Tensor, legal: Tensor | None, children: int, floats: int
) -> Tensor:
    """`search` on so few states at a time that, on a CPU, all their `children` take at most `floats`."""
    floats = floats if states.is_cpu else _FLOATS_PER_PASS_ON_A_GPU
    per_pass = max(1, floats // (children * math.prod(states.shape[1:])))
    if torch.compiler.is_exporting() or len(states) <= per_pass:
        return search(states, legal)
    passes = states.tensor_split(math.ceil(len(states) / per_pass))
    masks = [None] * len(passes) if legal is None else legal.tensor_split(len(passes))
    return torch.cat([search(part, own) for part, own in zip(passes, masks, strict=True)])
