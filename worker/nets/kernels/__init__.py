"""Kernels in C for small networks on a CPU, compiled for the machine. Without a compiler, torch does their work."""

import contextlib
import ctypes
import fcntl
import functools
import hashlib
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from worker.common.machine import processor_features

_SOURCES = Path(__file__).parent
_FLAGS = ("-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC")
_SECONDS_TO_COMPILE = 120
ACTIVATIONS = {None: 0, "elu": 1, "relu": 2, "tanh": 3}
"""As simd.h numbers them."""


@functools.cache
def library(package: str = "") -> ctypes.CDLL | None:
    """Of the C files here, or in that package below."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "launch")  # noqa: PTH111
    try:
        with contextlib.suppress(OSError):
            return _load(_SOURCES / package, cache)
        with tempfile.TemporaryDirectory() as folder:  # A compute node's home may be read-only.
            return _load(_SOURCES / package, Path(folder))
    except (OSError, subprocess.SubprocessError):
        return None


def description() -> str | None:
    if not (kernels := library()):
        return None
    return f"C kernels, {kernels.lanes()} floats wide"


def call(name: str, *arguments: int, package: str = "") -> None:
    """Each kernel takes one struct, whose every field is a 64-bit integer or an address."""
    getattr(library(package), name)((ctypes.c_int64 * len(arguments))(*arguments))


def _load(sources: Path, folder: Path) -> ctypes.CDLL:
    compiler = [*shlex.split(os.environ.get("CC", "cc")), *_FLAGS]
    file = folder / f"{sources.name}-{_fingerprint(compiler)}.so"
    if not file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "compiling.lock").open("w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)  # All workers start at once, and one of them is enough.
            if not file.exists():
                _compile([*compiler, *map(str, sorted(sources.glob("*.c")))], file)
    return ctypes.CDLL(str(file))


def _compile(command: list[str], file: Path) -> None:
    with tempfile.TemporaryDirectory(dir=file.parent) as own:
        command = [*command, "-o", f"{own}/kernels.so"]
        subprocess.run(command, check=True, capture_output=True, timeout=_SECONDS_TO_COMPILE)
        Path(own, "kernels.so").replace(file)


def _fingerprint(compiler: list[str]) -> str:
    """Hosts that share a home folder may have other processors."""
    sources = [path.read_text() for path in sorted(_SOURCES.rglob("*.[ch]"))]
    return hashlib.sha256(repr([compiler, sorted(processor_features()), sources]).encode()).hexdigest()[:16]
