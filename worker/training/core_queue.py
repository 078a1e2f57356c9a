"""Workers that outnumber the cores compute their updates one after another, each at the core that it is assigned to.

Left to the kernel, they would all be in the middle of an update at once. Each would then hold its peak memory and lose
its cache to the others, and none would finish before the rest.
"""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import IO

from worker.common.allocator import release_freed_memory
from worker.training.turns import Turns, Waiting

CORE = "LAUNCH_CORE"
"""An environment variable. Workers with the same number share a queue. They are not pinned to a processor."""
_SHORTEST_UPDATE = 0.05
"""In seconds of CPU time. The kernel seldom interrupts a shorter one."""

_locks: IO[bytes] | None = None


def open_queues() -> None:
    """For the processes that this one forks. Each core has one byte of this file."""
    global _locks
    with contextlib.suppress(OSError):
        _locks = tempfile.TemporaryFile()  # noqa: SIM115


class CoreQueue:
    def __init__(
        self, only_computes: bool, beat: Callable[[], None], drop_caches: Callable[[], None] = lambda: None
    ) -> None:
        """A worker that waits for its simulator or a GPU would leave the core idle, and so does not queue."""
        self._turns = (
            Turns(_locks, int(os.environ[CORE]), beat) if only_computes and _locks and CORE in os.environ else None
        )
        self._drop_caches = drop_caches
        self._is_slow = True

    @contextlib.contextmanager
    def turn(self, waiting: Waiting) -> Iterator[None]:
        began = time.thread_time()
        with contextlib.ExitStack() as afterwards:
            if self._turns and self._is_slow:
                afterwards.enter_context(self._turns.own(waiting))
                afterwards.callback(release_freed_memory)
                afterwards.callback(self._drop_caches)
            yield
        self._is_slow = time.thread_time() - began > _SHORTEST_UPDATE
