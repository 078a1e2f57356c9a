"""Where a worker's time goes."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    """Charges each moment to the innermost running activity."""

    def __init__(self, activity: str) -> None:
        self._seconds: dict[str, float] = defaultdict(float)
        self._taken: dict[str, float] = {}
        self._activity = activity
        self._since = time.perf_counter()

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        outer = self.switch(activity)
        try:
            yield
        finally:
            self.switch(outer)

    def take(self) -> dict[str, float]:
        """Seconds by activity since the last call."""
        before, self._taken = self._taken, self.totals()
        return {activity: seconds - before.get(activity, 0.0) for activity, seconds in self._taken.items()}

    def totals(self) -> dict[str, float]:
        """Seconds by activity. Any thread may ask."""
        seconds, activity = dict(self._seconds), self._activity
        return seconds | {activity: seconds.get(activity, 0.0) + time.perf_counter() - self._since}

    def shares(self, prefix: str) -> dict[str, tuple[float, float]]:
        """`take`, as metrics whose means are the activities' shares of the time."""
        seconds = self.take()
        return {f"{prefix}/{activity}": (spent, sum(seconds.values())) for activity, spent in seconds.items()}

    def switch(self, activity: str) -> str:
        """Returns the activity until now."""
        now, previous = time.perf_counter(), self._activity
        self._seconds[previous] += now - self._since
        self._activity, self._since = activity, now
        return previous
