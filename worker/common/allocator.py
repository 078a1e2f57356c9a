"""What glibc's malloc does with freed memory. With another C library, these functions do nothing."""

import ctypes
from collections.abc import Mapping

KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
"""Without these variables, malloc hands each large tensor back to the kernel, and faults its pages in again."""
_NUMBERS_FOR_MALLOPT = {"MALLOC_TRIM_THRESHOLD_": -1, "MALLOC_MMAP_THRESHOLD_": -3}


def obey(environment: Mapping[str, str]) -> None:
    """For a forked process, since glibc reads its variables only as a program starts."""
    for name in environment.keys() & _NUMBERS_FOR_MALLOPT.keys():
        _call("mallopt", _NUMBERS_FOR_MALLOPT[name], int(environment[name]))


def release_freed_memory() -> None:
    _call("malloc_trim", 0)


def _call(function: str, *arguments: int) -> None:
    getattr(ctypes.CDLL(None), function, lambda *_: None)(*arguments)
