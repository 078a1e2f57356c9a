"""Weights in the order that a kernel needs, kept until they change."""

from collections.abc import Callable, Hashable, Sequence
from weakref import WeakKeyDictionary

import numpy as np
from torch import Tensor, nn

_kept: WeakKeyDictionary[nn.Module, dict[Hashable, tuple[list[np.ndarray], Tensor]]] = WeakKeyDictionary()


def rearranged(
    owner: nn.Module, weights: Sequence[Tensor], arrange: Callable[..., Tensor], kind: Hashable = None
) -> Tensor:
    """arrange(*weights). They are compared with a copy, since writing to the flat vector leaves no other trace."""
    current, kept = [weight.detach().numpy() for weight in weights], _kept.setdefault(owner, {})
    if kind not in kept or not all(map(np.array_equal, kept[kind][0], current)):
        kept[kind] = [array.copy("K") for array in current], arrange(*weights).contiguous()
    return kept[kind][1]


def forget_rearranged() -> None:
    """They take several times the memory of the weights."""
    _kept.clear()
