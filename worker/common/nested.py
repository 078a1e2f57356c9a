"""Values that are nested in dicts and tuples, as those of a compound space are."""

from collections.abc import Callable, Mapping
from typing import Any


def map_parts(function: Callable[..., Any], *values: Any) -> Any:
    """The function gets the same part of each value."""
    if isinstance(values[0], Mapping):
        return {key: map_parts(function, *(value[key] for value in values)) for key in values[0]}
    if isinstance(values[0], tuple):
        return tuple(map_parts(function, *parts) for parts in zip(*values, strict=True))
    return function(*values)


def parts_of(value: Any) -> list[Any]:
    parts: list[Any] = []
    map_parts(parts.append, value)
    return parts
