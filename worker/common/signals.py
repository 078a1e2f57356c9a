"""Requests to stop, as signals."""

import signal
import time
from collections.abc import Iterable

REQUESTS_TO_LEAVE = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class StopSignal:
    """Notes SIGTERM and SIGINT, so that the process can finish what it is doing."""

    def __init__(self, on_hangup: bool = True, also: Iterable[signal.Signals] = ()) -> None:
        """`on_hangup` adds SIGHUP, which tmux sends when it closes a window. Under nohup it stays ignored."""
        self.received_at: float | None = None
        self.name = ""
        for number in (signal.SIGTERM, signal.SIGINT, *also):
            signal.signal(number, self._note)
        if on_hangup and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            signal.signal(signal.SIGHUP, self._note)

    def _note(self, number: int, _: object) -> None:
        self.received_at = self.received_at or time.monotonic()
        self.name = signal.Signals(number).name


def ignore_requests_to_leave() -> None:
    """For a process that is leaving already, and has something to finish."""
    for number in REQUESTS_TO_LEAVE:
        signal.signal(number, signal.SIG_IGN)
