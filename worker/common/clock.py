"""A clock that stands still while its process is suspended, as by Slurm's gang scheduling."""

import functools
import threading
import time

_TICK, _SHORTEST_SUSPENSION = 0.25, 1.5


def awake_time() -> float:
    """In seconds. The first call starts a thread, so the fork server must make none."""
    return _clock().read()


class _Clock:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seconds, self._read_at = 0.0, time.monotonic()
        threading.Thread(target=self._tick, daemon=True).start()

    def read(self) -> float:
        with self._lock:
            now = time.monotonic()
            passed, self._read_at = now - self._read_at, now
            self._seconds += passed if passed < _SHORTEST_SUSPENSION else _TICK
            return self._seconds

    def _tick(self) -> None:
        while True:
            time.sleep(_TICK)
            self.read()


_clock = functools.cache(_Clock)
