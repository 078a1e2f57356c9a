"""How long something has stood still, by the watcher's own clock. No two hosts' clocks are ever compared."""

import math
import time
from collections.abc import Callable, Iterator

_LONGEST_TICK = 2.0
"""While the watcher itself was held up, the time that passed counts against nobody."""


class Ticker:
    """Yields at once and then after each pause, with the seconds that count since the last time."""

    def __init__(
        self,
        pause: float,
        limit: float = math.inf,
        sleep: Callable[[float], None] = time.sleep,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._pause = pause
        self._limit = limit
        self._sleep = sleep
        self._clock = clock

    def __iter__(self) -> Iterator[float]:
        total, elapsed = 0.0, 1e-3
        while total < self._limit:
            before = self._clock()
            yield elapsed
            self._sleep(self._pause)
            elapsed = min(self._clock() - before, _LONGEST_TICK)
            total += elapsed


class Watchdog:
    def __init__(self) -> None:
        self.seconds = 0.0
        self._sign: object = None

    def update(self, sign: object, elapsed: float) -> float:
        """`sign` is anything that changes while there is life, or None for no news."""
        if sign is None or sign == self._sign:
            self.seconds += elapsed
        else:
            self._sign, self.seconds = sign, 0.0
        return self.seconds
