"""Kernels in C for small networks on a CPU, compiled for the machine. Without a compiler, torch does their work."""

import contextlib
import ctypes
import fcntl
import functools
import hashlib
import logging
import os
import shlex
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

import numpy as np

from worker.common.machine import processor_features

log = logging.getLogger(__name__)

_FLAGS = ("-O3", "-march=native", "-fno-fast-math", "-ffp-contract=fast", "-fno-math-errno", "-shared", "-fPIC")
"""They follow those of $CC, and so win. The kernels need IEEE arithmetic, which icx gives up by default."""
_SECONDS_TO_COMPILE = 120
_WIDEST_VECTOR = 16
ACTIVATIONS = {None: 0, "elu": 1, "relu": 2, "tanh": 3}
"""As simd.h numbers them."""


@functools.cache
def library(package: str = "") -> ctypes.CDLL | None:
    """Of the C files here, or in that package below."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "launch")  # noqa: PTH111
    try:
        with contextlib.suppress(OSError):
            return _load(package, cache)
        with tempfile.TemporaryDirectory() as folder:  # A compute node's home may be read-only.
            return _load(package, Path(folder))
    except (OSError, subprocess.SubprocessError):
        return None


def description() -> str | None:
    if not (kernels := library()):
        return None
    return f"C kernels, {kernels.lanes()} floats wide"


def call(name: str, *arguments: int, package: str = "") -> None:
    """Each kernel takes one struct, whose every field is a 64-bit integer or an address."""
    getattr(library(package), name)(struct.pack(f"{len(arguments)}q", *arguments))


def _load(package: str, folder: Path) -> ctypes.CDLL | None:
    compiler = [*shlex.split(os.environ.get("CC", "cc")), *_FLAGS]
    sources = dict(sorted(_sources(files(__package__), Path())))
    file = folder / f"{package or 'kernels'}-{_fingerprint(compiler, sources)}.so"
    if not file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "compiling.lock").open("w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)  # All workers start at once, and one of them is enough.
            if not file.exists():
                _compile(compiler, sources, package, file)
    kernels = ctypes.CDLL(str(file))
    if _is_exact(kernels):
        return kernels
    log.warning("The kernels that %s compiled give wrong numbers, so torch does their work.", compiler[0])
    return None


def _is_exact(kernels: ctypes.CDLL) -> bool:
    """A compiler that reorders sums, or assumes that there is no NaN, breaks the activations."""
    inputs = np.resize(np.array([0.1, -0.1, -3.0, np.nan], np.float32), _WIDEST_VECTOR)
    right = {"elu": np.where(inputs < 0, np.expm1(inputs), inputs), "relu": inputs.clip(0), "tanh": np.tanh(inputs)}
    for name, expected in right.items():
        found = inputs.copy()
        kernels.activate(ctypes.c_int64(ACTIVATIONS[name]), ctypes.c_void_p(found.ctypes.data))
        if not np.allclose(found[:4], expected[:4], rtol=0, atol=1e-6, equal_nan=True):
            return False
    return True


def _sources(folder: Traversable, prefix: Path) -> Iterator[tuple[Path, bytes]]:
    """As resources, since a run reads them from its own copy of launch, which an upgrade does not change."""
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _sources(entry, prefix / entry.name)
        elif entry.name.endswith((".c", ".h")):
            yield prefix / entry.name, entry.read_bytes()


def _compile(compiler: list[str], sources: dict[Path, bytes], package: str, file: Path) -> None:
    with tempfile.TemporaryDirectory(dir=file.parent) as own:
        for name, text in sources.items():
            (own / name).parent.mkdir(parents=True, exist_ok=True)
            (own / name).write_bytes(text)
        command = [*compiler, *map(str, sorted(Path(own, package).glob("*.c"))), "-lm", "-o", f"{own}/kernels.so"]
        subprocess.run(command, check=True, capture_output=True, timeout=_SECONDS_TO_COMPILE)
        Path(own, "kernels.so").replace(file)


def _fingerprint(compiler: list[str], sources: dict[Path, bytes]) -> str:
    """Hosts that share a home folder may have other processors."""
    return hashlib.sha256(repr([compiler, sorted(processor_features()), sources]).encode()).hexdigest()[:16]
