"""Telling a batch of a space's values from a single one, and making tensors of either."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from worker.common.errors import InputError
from worker.common.nested import map_parts


def rows_of(space: gym.Space, value: Any) -> list[Any] | None:
    """The members of a batch, or None if the value is none. A batch is a list, or as a vector environment gives it.

    The number of axes decides, so a batch of one is a batch, and so is one as long as an observation.
    """
    if isinstance(space, spaces.Dict):
        if isinstance(value, Mapping) and space.keys() <= value.keys():
            columns = _together([rows_of(part, value[key]) for key, part in space.items()])
            return columns and [dict(zip(space.keys(), row, strict=True)) for row in columns]
        return value if isinstance(value, list) else None
    if isinstance(space, spaces.Tuple):
        if isinstance(value, tuple) and len(value) == len(space):
            return _together(list(map(rows_of, space, value)))
        return value if isinstance(value, list) and all(isinstance(row, tuple) for row in value) else None
    if isinstance(value, list):
        return value if all(np.shape(row) == space.shape for row in value) else None
    is_array = isinstance(value, np.ndarray | torch.Tensor) and value.ndim > 0
    return list(value) if is_array and tuple(value.shape[1:]) == space.shape else None


def stacked(rows: list[Any]) -> Any:
    """Values of one structure, as that structure with a tensor for each array."""
    return map_parts(lambda *column: torch.from_numpy(np.stack(column)), *rows)


def as_tensors(observation: Any) -> Any:
    return map_parts(lambda part: torch.from_numpy(np.array(part)), observation)


def _together(parts: list[list[Any] | None]) -> list[Any] | None:
    sizes = {None if rows is None else len(rows) for rows in parts}
    if sizes in ({None}, {None, 1}):
        return None
    if len(sizes) > 1:
        found = ", ".join("no batch axis" if rows is None else f"{len(rows):,} rows" for rows in parts)
        raise InputError(f"the parts of a batch must be equally long, but they have {found}")
    return list(zip(*parts, strict=True))
