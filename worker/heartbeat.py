"""How a process shows that it is alive, and learns that the run has ended."""

import contextlib
import os
import time
from typing import Any

from worker.run_folder import Ending, RunFolder

_INTERVAL = 0.5


class Heartbeat:
    def __init__(self, folder: RunFolder, name: str) -> None:
        self._folder = folder
        self._record = folder.record(name)
        self._facts: dict[str, Any] = {"pid": os.getpid(), "beats": 0}
        self._due = 0.0
        self.ending: Ending | None = None

    def publish(self, **facts: Any) -> None:
        """Beat at once, with facts for other processes to read."""
        if not self._folder.state.is_dir():
            raise SystemExit  # The folder was deleted or moved, and nobody could stop this process.
        self._facts |= facts | {"beats": self._facts["beats"] + 1}
        self._due = time.monotonic() + _INTERVAL
        with contextlib.suppress(OSError):
            self._record.write(self._facts)
        self.ending = self._folder.ending()

    def beat(self) -> None:
        """Cheap enough for an inner loop. Call it only where a return proves that the process is not stuck."""
        if time.monotonic() >= self._due:
            self.publish()

    def rest(self) -> None:
        time.sleep(_INTERVAL / 2)
        self.beat()
