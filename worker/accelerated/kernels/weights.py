"""Weights in the order that a kernel needs, kept until they change."""

from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

import numpy as np
from torch import Tensor, nn

_kept: WeakKeyDictionary[nn.Module, tuple[list[np.ndarray], Tensor]] = WeakKeyDictionary()


def rearranged(owner: nn.Module, weights: Sequence[Tensor], arrange: Callable[..., Tensor]) -> Tensor:
    """arrange(*weights). They are compared with a copy, since writing to the flat vector leaves no other trace."""
    current = [weight.detach().numpy() for weight in weights]
    if owner not in _kept or not all(map(np.array_equal, _kept[owner][0], current)):
        _kept[owner] = [array.copy("K") for array in current], arrange(*weights).contiguous()
    return _kept[owner][1]
