"""Workers that outnumber the cores compute their updates one after another, each at the core that it is assigned to.

Left to the kernel, they would all be in the middle of an update at once. Each would then hold its peak memory and lose
its cache to the others, and none would finish before the rest.
"""

import contextlib
import fcntl
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import IO

from worker.common.allocator import release_freed_memory
from worker.run.heartbeat import INTERVAL

CORE = "LAUNCH_CORE"
"""An environment variable. Workers with the same number share a queue. They are not pinned to a processor."""
_SHORTEST_UPDATE = 0.05
"""In seconds of CPU time. The kernel seldom interrupts a shorter one."""
_PATIENCE = 20.0
"""A worker that hangs must not hold up the others for long."""

_locks: IO[bytes] | None = None


def open_queues() -> None:
    """For the processes that this one forks. A core is a lock on a byte of this file, so a killed worker frees it."""
    global _locks
    with contextlib.suppress(OSError):
        _locks = tempfile.TemporaryFile()  # noqa: SIM115


class CoreQueue:
    def __init__(
        self, only_computes: bool, beat: Callable[[], None], drop_caches: Callable[[], None] = lambda: None
    ) -> None:
        """A worker that waits for its simulator or a GPU would leave the core idle, and so does not queue."""
        self._core = int(os.environ[CORE]) if only_computes and _locks and CORE in os.environ else None
        self._beat, self._drop_caches = beat, drop_caches
        self._is_slow = True
        self._thread = ThreadPoolExecutor(1, "core")  # Waiting for a lock has no time limit.

    @contextlib.contextmanager
    def turn(self, waiting: Callable[[], contextlib.AbstractContextManager]) -> Iterator[None]:
        began = time.thread_time()
        with contextlib.ExitStack() as afterwards:
            if self._core is not None and self._is_slow:
                taken, deadline = self._thread.submit(self._lock, fcntl.LOCK_EX), time.monotonic() + _PATIENCE
                afterwards.callback(self._thread.submit, self._lock, fcntl.LOCK_UN)
                afterwards.callback(release_freed_memory)
                afterwards.callback(self._drop_caches)
                with waiting():
                    while wait([taken], INTERVAL).not_done and time.monotonic() < deadline:
                        self._beat()
            yield
        self._is_slow = time.thread_time() - began > _SHORTEST_UPDATE

    def _lock(self, operation: int) -> None:
        assert _locks and self._core is not None
        fcntl.lockf(_locks, operation, 1, self._core)
