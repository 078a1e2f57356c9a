"""A fast path gives the numbers of certain plain code. Once that code is edited or overridden, it must step aside."""

import functools
import inspect
import zlib
from collections.abc import Iterable
from typing import Any

FINGERPRINTS = {
    "paper core": "20ab05f3",
    "general core": "6aa29f5f",
    "sampling": "fd9eccf1",
    "PPO's parts": "6a69c1cf",
    "PPO": "2c8a8212",
    "PPO's epochs": "e110bcf7",
    "TD7": "a6dbc0f8",
    "SAC": "1af14809",
}
"""Of the plain code that each path was last tested against. A test says when one is out of date."""


def is_as_tested(path: str, functions: Iterable[Any]) -> bool:
    return fingerprint(functions) == FINGERPRINTS[path]


def fingerprint(functions: Iterable[Any]) -> str:
    sources = (_source(getattr(function, "__func__", function)) for function in functions)
    return f"{zlib.crc32(''.join(sources).encode()):08x}"


@functools.cache
def _source(function: Any) -> str:
    try:
        return inspect.getsource(function.__code__)  # Unlike the function, its code shows a wrapper for what it is.
    except (AttributeError, OSError):
        return "unknown"
