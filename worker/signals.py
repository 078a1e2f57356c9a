"""Requests to stop, as signals."""

import signal
import time


class StopSignal:
    """Notes SIGTERM and SIGINT, so that the process can finish what it is doing."""

    def __init__(self, on_hangup: bool = True) -> None:
        """`on_hangup` adds SIGHUP, which tmux sends when it closes a window. Under nohup it stays ignored."""
        self.received_at: float | None = None
        self.name = ""
        signal.signal(signal.SIGTERM, self._note)
        signal.signal(signal.SIGINT, self._note)
        if on_hangup and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            signal.signal(signal.SIGHUP, self._note)

    def _note(self, number: int, _: object) -> None:
        self.received_at = self.received_at or time.monotonic()
        self.name = signal.Signals(number).name
