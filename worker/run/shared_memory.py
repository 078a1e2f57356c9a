"""What a run keeps in /dev/shm: the vectors of -ps 0, and zmq's sockets."""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from worker.common.errors import InputError, RunFailed

SHARED_MEMORY = Path("/dev/shm")


def sockets_beside(vectors: Path) -> Path:
    """Not in the run folder, since a socket's path ends at 107 bytes."""
    return vectors.with_suffix(".sockets")


def make_private_folder(path: Path) -> None:
    path.mkdir(0o700, exist_ok=True)
    found = path.lstat()  # Its name is no secret, so another user may have been quicker.
    if (found.st_uid, found.st_mode & ~stat.S_ISGID) != (os.geteuid(), stat.S_IFDIR | 0o700):
        raise InputError(f"{path} is not a folder that only you can enter")


def remove_with_sockets(vectors: Path) -> None:
    shutil.rmtree(sockets_beside(vectors), ignore_errors=True)
    with contextlib.suppress(OSError):
        vectors.unlink()


@contextlib.contextmanager
def needing_shared_memory(need: str, alternative: str) -> Iterator[None]:
    """Turns an `OSError` into words. No restart would help."""
    try:
        yield
    except OSError as error:
        room = ""
        with contextlib.suppress(OSError):
            usage = shutil.disk_usage(SHARED_MEMORY)
            room = f" It has {usage.free / 1e6:,.2f} MB free, of {usage.total / 1e6:,.2f} MB."
        raise RunFailed(
            f"{need} in {SHARED_MEMORY}: {error.strerror}.{room} "
            f"Make room there, as with Docker's --shm-size, or {alternative}."
        ) from None
