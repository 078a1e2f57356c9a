"""What an environment returns, in the types that its spaces promise. What has no one meaning is refused."""

import reprlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from worker.common.errors import BrokenEnvironment

Conform = Callable[[Any], Any]

FINAL_INFO = "final_info"
"""Where a vector environment that resets at once keeps the info of an episode's last step."""
_MOST_INFO_NUMBERS = 32
_LONGEST_INFO_KEY = 64


def shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return np.array2string(value, separator=", ", threshold=8, edgeitems=2, max_line_width=999).replace("\n", "")
    return reprlib.repr(value.item() if isinstance(value, np.generic) else value)


def conformer(space: gym.Space, name: str = "observation") -> Conform:
    if isinstance(space, spaces.Dict):
        return _for_dict({key: conformer(part, f"{name}[{key!r}]") for key, part in space.items()}, name)
    if isinstance(space, spaces.Tuple):
        return _for_tuple([conformer(part, f"{name}[{index}]") for index, part in enumerate(space)], name)
    if isinstance(space, spaces.Box):
        return _for_array(space, name)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return _for_choices(space, name)
    return lambda value: value


def one_number(value: Any, name: str) -> float:
    if isinstance(value, float | int):
        return float(value)
    array = _numbers(value)
    if array is None or array.size != 1:
        raise BrokenEnvironment(f"returned the {name} {shown(value)}. Return one number.")
    return float(array.item())


def one_flag(value: Any, name: str) -> bool:
    if isinstance(value, bool | np.bool_ | None):
        return bool(value)
    array = _numbers(value)
    if array is None or array.size != 1:
        raise BrokenEnvironment(f"returned {shown(value)} as {name}. Return True or False.")
    return bool(array.item())


def info_numbers(info: Mapping[Any, Any]) -> dict[str, float]:
    """The first finite numbers in it. Those of an inner dict are named outer/inner."""
    return dict(pair for pair, _ in zip(_info_numbers(info, ""), range(_MOST_INFO_NUMBERS), strict=False))


def info_of_row(info: Any, row: int) -> Mapping[Any, Any]:
    """Of a vector environment. Gymnasium marks under `_key` which rows have reported `key`."""
    if not isinstance(info, Mapping):
        return info[row] or {}
    own: dict[Any, Any] = {}
    for key, values in info.items():
        if isinstance(values, Mapping):
            own[key] = info_of_row(values, row)
        elif isinstance(values, np.ndarray) and values.ndim and row < len(values):
            own |= {key: values[row]} if f"_{key}" not in info or info[f"_{key}"][row] else {}
    return own


def first_not_finite(space: gym.Space, value: Any, name: str = "observation") -> str | None:
    """Names an entry of one observation that is no finite float32."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        found = (first_not_finite(part, value[key], f"{name}[{key!r}]") for key, part in parts)
        return next(filter(None, found), None)
    array = np.asarray(value)
    places = np.argwhere(~(np.abs(array.astype(float)) <= np.finfo(np.float32).max))
    return f"{array[tuple(places[0])]} in {name}{places[0].tolist() or ''}" if len(places) else None


def _info_numbers(info: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, float]]:
    for key, value in info.items():
        if str(key).startswith("_") or len(name := f"{prefix}{key}") > _LONGEST_INFO_KEY:
            continue
        if isinstance(value, Mapping):
            yield from _info_numbers(value, f"{name}/")
        elif isinstance(value, int | float | np.generic | np.ndarray) and (array := _numbers(value)) is not None:
            yield from [(name, float(array.item()))] if array.size == 1 and np.isfinite(array).all() else ()


def _numbers(value: Any) -> np.ndarray | None:
    try:
        array = np.asarray(value)
    except ValueError:  # Its rows differ in length.
        return None
    return array if array.dtype.kind in "biuf" else None


def _for_array(space: Any, name: str) -> Conform:
    shape, dtype = space.shape, space.dtype

    def conform(value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype == dtype and value.shape == shape:
            return value
        if (array := _numbers(value)) is None:
            raise BrokenEnvironment(f"returned {shown(value)} as {name}, where {space} needs numbers.")
        if array.shape != shape and array.squeeze().shape != tuple(size for size in shape if size != 1):
            raise BrokenEnvironment(
                f"returned {name} with the shape {array.shape}, but its space {space} has {shape}. Make them agree."
            )
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        if dtype.kind != "f" and (lost := converted != array).any():
            raise BrokenEnvironment(
                f"returned {array[lost][0]} in {name}, which its space {space} cannot hold. "
                "Return whole numbers in its range, or declare a Box of float32."
            )
        return converted.reshape(shape)

    return conform


def _for_choices(space: Any, name: str) -> Conform:
    """No one-hot code stands for a value outside the space, so it would look like all others that are."""
    as_array, first = _for_array(space, name), getattr(space, "start", 0)
    sizes = (
        2 if isinstance(space, spaces.MultiBinary) else space.n if isinstance(space, spaces.Discrete) else space.nvec
    )
    last = first + (sizes - 1)
    plain = range(first, last + 1) if isinstance(space, spaces.Discrete) else range(0)

    def conform(value: Any) -> Any:
        if isinstance(value, int | np.integer) and int(value) in plain:  # The usual case, at every step.
            return np.array(value, space.dtype)
        array = as_array(value)
        if (outside := (array < first) | (array > last)).any():
            raise BrokenEnvironment(
                f"returned {array[outside][0]} in {name}, which is outside its space {space}. Make them agree."
            )
        return array

    return conform


def has_choices(space: gym.Space) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return any(map(has_choices, space.values() if isinstance(space, spaces.Dict) else space))
    return not isinstance(space, spaces.Box)


def _for_dict(parts: dict[str, Conform], name: str) -> Conform:
    def conform(value: Any) -> Any:
        if not (isinstance(value, Mapping) and parts.keys() <= value.keys()):
            raise BrokenEnvironment(f"returned {shown(value)} as {name}, which must be a dict with {list(parts)}.")
        return {key: part(value[key]) for key, part in parts.items()}

    return conform


def _for_tuple(parts: list[Conform], name: str) -> Conform:
    def conform(value: Any) -> Any:
        if not (isinstance(value, tuple | list | np.ndarray) and len(value) == len(parts)):
            raise BrokenEnvironment(f"returned {shown(value)} as {name}, which must be a tuple of {len(parts)}.")
        return tuple(part(own) for part, own in zip(parts, value, strict=True))

    return conform
