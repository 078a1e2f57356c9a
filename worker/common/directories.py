"""Users' code reads its files relative to the folder that the run was launched from."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def is_working_in(directory: str) -> bool:
    try:
        return Path(directory).samefile(".")
    except OSError:
        return False


@contextmanager
def working_in(directory: str) -> Iterator[None]:
    """Unlike `contextlib.chdir`, it stays put if `directory` is gone, and also comes back to a deleted folder."""
    here = os.open(".", os.O_PATH)
    try:
        with suppress(OSError):
            os.chdir(directory)
        yield
    finally:
        os.fchdir(here)
        os.close(here)
