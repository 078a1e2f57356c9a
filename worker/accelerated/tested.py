"""A fast path gives the numbers of certain plain code. Once that code is edited or overridden, it must step aside."""

import functools
import inspect
import linecache
import zlib
from collections.abc import Iterable
from typing import Any

FINGERPRINTS = {
    "paper core": "20ab05f3",
    "general core": "6aa29f5f",
    "convolutions": "50df9405",
    "sampling": "52e17023",
    "PPO's parts": "3b2789fd",
    "PPO": "157a81cd",
    "PPO's epochs": "f24e0339",
    "TD7": "755711cc",
    "SAC": "8249af54",
}
"""Of the plain code that each path was last tested against. A test says when one is out of date."""


def is_as_tested(path: str, functions: Iterable[Any]) -> bool:
    return fingerprint(functions) == FINGERPRINTS[path]


def fingerprint(functions: Iterable[Any]) -> str:
    sources = (_source(getattr(function, "__func__", function)) for function in functions)
    return f"{zlib.crc32(''.join(sources).encode()):08x}"


@functools.cache
def _source(function: Any) -> str:
    code = getattr(function, "__code__", None)  # Unlike the function, its code shows a wrapper for what it is.
    # inspect.getsource would go through every module, and so copy 7 MB of the pages that forked processes share.
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :] if code else []
    return "".join(inspect.getblock(lines)) if lines else "unknown"
