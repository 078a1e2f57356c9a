"""Letting workers do something one after another."""

import contextlib
import fcntl
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import IO

from worker.run.heartbeat import INTERVAL

Waiting = Callable[[], contextlib.AbstractContextManager]
_PATIENCE = 20.0
"""A worker that hangs must not hold up the others for long."""


class Turns:
    """A turn is a lock on one byte of a file, so a killed worker frees it."""

    def __init__(self, file: IO[bytes], byte: int, beat: Callable[[], None]) -> None:
        self._file, self._byte, self._beat = file, byte, beat
        self._thread = ThreadPoolExecutor(1, "turns")  # Waiting for a lock has no time limit.

    @contextlib.contextmanager
    def own(self, waiting: Waiting = contextlib.nullcontext) -> Iterator[None]:
        taken, deadline = self._thread.submit(self._lock, fcntl.LOCK_EX), time.monotonic() + _PATIENCE
        try:
            with waiting():
                while wait([taken], INTERVAL).not_done and time.monotonic() < deadline:
                    self._beat()
            yield
        finally:
            self._thread.submit(self._lock, fcntl.LOCK_UN)

    def _lock(self, operation: int) -> None:
        fcntl.lockf(self._file, operation, 1, self._byte)
