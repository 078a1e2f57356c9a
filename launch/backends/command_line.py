"""This process's command line, which every user of the machine can read with `ps`."""

import ctypes
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from worker.common.secret_names import masked


def show_as(argv: Sequence[str]) -> None:
    """The kernel shows whatever lies where the real command line was put, so a longer one is cut off."""
    start, end = map(int, Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[45:47])
    if start:
        line = b"\0".join(map(os.fsencode, argv))[: end - start - 1]
        ctypes.memmove(start, line.ljust(end - start, b"\0"), end - start)


def hide_secrets() -> None:
    """Those that the user has typed. `sys.argv` keeps them."""
    if (shown := list(map(masked, sys.orig_argv))) != sys.orig_argv:
        show_as(shown)
