"""track: mirror the settings, and the curves that the chief and the tester write. Nothing waits for it."""

import logging
import threading
import time

from worker.common.signals import StopSignal
from worker.run.folder import RunFolder
from worker.run.heartbeat import Heartbeat
from worker.trackers.mirror import Mirror

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_BATCHES, _SECONDS_BEFORE_A_RETRY = 2.0, 15.0
_SECONDS_FOR_THE_REST = 20.0


def run(folder: RunFolder, name: str, heartbeat: Heartbeat) -> None:
    stop = StopSignal()
    mirrors = [MirrorThread(folder, tracker) for tracker in folder.read_run().settings.track]
    heartbeat.publish(ready=True)
    while not (stop.received_at or folder.is_over()):
        heartbeat.rest()
        heartbeat.publish(notice=" ".join(filter(None, (mirror.trouble for mirror in mirrors))) or None)
    heartbeat.publish(saving=True)
    deadline = time.monotonic() + _SECONDS_FOR_THE_REST
    while heartbeat.ending and folder.is_running("chief") and time.monotonic() < deadline:  # It has points to write.
        heartbeat.rest()
    for mirror in mirrors:
        mirror.is_last_round.set()
    behind = [mirror.name for mirror in mirrors if not mirror.finishes_by(deadline)]
    heartbeat.publish(
        notice=f"{' and '.join(behind)} may lack the last points. See `launch logs track`." if behind else None
    )


class MirrorThread:
    """Of one tracker, in a thread, as its calls may hang. What it has not taken waits in the event files."""

    def __init__(self, folder: RunFolder, name: str) -> None:
        self.name = name
        self.trouble: str | None = None
        self.is_last_round = threading.Event()
        self._folder = folder
        self._mirror: Mirror | None = None
        self._thread = threading.Thread(target=self._keep_up, daemon=True)
        self._thread.start()

    def finishes_by(self, deadline: float) -> bool:
        self._thread.join(max(0.0, deadline - time.monotonic()))
        return not (self._thread.is_alive() or self.trouble)

    def _keep_up(self) -> None:
        while True:
            is_last = self.is_last_round.is_set()
            try:
                self._catch_up(is_last)
                self.trouble = None
            except Exception as error:  # Other people's code, and their servers.
                if not self.trouble:
                    log.exception("%s failed.", self.name)
                self.trouble = f"{self.name} is behind, and is tried again: {type(error).__name__}: {error!s:.200}"
            if is_last:
                return
            self.is_last_round.wait(_SECONDS_BEFORE_A_RETRY if self.trouble else _SECONDS_BETWEEN_BATCHES)

    def _catch_up(self, is_last: bool) -> None:
        mirror, self._mirror = self._mirror or Mirror(self._folder, self.name), None
        mirror.catch_up()
        if is_last:
            mirror.close()
        self._mirror = mirror
