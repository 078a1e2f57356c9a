"""Numbers that no two live environments of a run share, for those that need a port or a folder of their own."""

import fcntl
import functools
import itertools
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from worker.run.folder import RunFolder

_taken: dict[Path, set[int]] = {}
"""A process is not kept out by its own locks."""


@contextmanager
def own_index(run: str) -> Iterator[int]:
    """The lowest that is free. It is a lock on that byte of a file, and so is also freed if the process is killed."""
    path = RunFolder(run).env_indices
    file, taken = _open(path, path.parent.is_dir()), _taken.setdefault(path, set())
    index = next(index for index in itertools.count() if index not in taken and _locks(file, index))
    taken.add(index)
    try:
        yield index
    finally:
        fcntl.lockf(file, fcntl.LOCK_UN, 1, index)
        taken.remove(index)


@functools.cache
def _open(path: Path, has_folder: bool) -> IO[bytes]:
    """It stays open, since closing any descriptor of a file drops all of a process's locks on it."""
    try:
        return path.open("ab")
    except OSError:  # The run has not begun, has moved, or is somebody else's.
        return tempfile.TemporaryFile()


def _locks(file: IO[bytes], index: int) -> bool:
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, index)
    except (BlockingIOError, PermissionError):
        return False
    return True
