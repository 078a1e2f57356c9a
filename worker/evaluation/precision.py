"""Noticing observations that vary only in digits which float32, and so any network, cannot hold."""

from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from worker.common.errors import InputError

_LARGEST_SHARE_LOST = 0.1
_NO_FRACTIONS_FROM = 2.0**24
_MEND = "Subtract the offset, or rescale it, in the environment or a --wrapper."


def boxes_of(space: gym.Space, batch: Any, name: str = "observation") -> Iterator[tuple[str, np.ndarray]]:
    """A copy of each Box's part of a batch of observations, unless it holds bytes."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from boxes_of(part, batch[key], f"{name}[{key!r}]")
    elif isinstance(space, spaces.Box) and space.dtype.itemsize > 1:
        yield name, np.array(batch, float)


def lost_precision(samples: Sequence[dict[str, np.ndarray]]) -> Iterator[str]:
    """A warning for each Box that loses some of its changes. One that loses them all is refused."""
    for name in samples[0] if len(samples) > 1 else ():
        values = np.concatenate([sample[name] for sample in samples])
        spread, rounding = np.ptp(values, axis=0), np.ptp(values - values.astype(np.float32), axis=0)
        if not spread.any() and abs(values).min() >= _NO_FRACTIONS_FROM:
            step = np.spacing(np.float32(abs(values).min()))
            yield f"{name} never changed. At its size, float32 loses any change below {step:g}. {_MEND}"
        elif (is_lost := rounding > _LARGEST_SHARE_LOST * spread).any():
            place = np.unravel_index(is_lost.argmax(), is_lost.shape)
            text = (
                f"{name}{list(map(int, place)) or ''} varies by {spread[place]:.3g} around {values[0][place]:.3g}, "
                f"which is beyond the precision of float32. {_MEND}"
            )
            if len(samples[0]) == 1 and is_lost[spread > 0].all():
                raise InputError(text)
            yield text
