"""ps-N: hold one slice of every vector."""

import logging
import time

from ps.shard import Shard
from worker.common.signals import StopSignal
from worker.run.folder import RunFolder
from worker.run.heartbeat import Heartbeat
from worker.training.servers import serve

log = logging.getLogger(__name__)

_LONGEST_LINGER = 8.0


def run(folder: RunFolder, name: str, heartbeat: Heartbeat) -> None:
    stop = StopSignal()
    server = serve(folder.read_run(), name, heartbeat, Shard())
    heartbeat.publish(ready=True)
    log.info("Serving on %s.", server.address)

    def is_needed() -> bool:
        """A signal or an ending reaches the chief at the same moment, and it still has to save."""
        if not (stop.received_at or heartbeat.ending):
            return True
        lingered = time.monotonic() - stop.received_at if stop.received_at and not heartbeat.ending else 0
        return lingered < _LONGEST_LINGER and folder.is_running("chief")

    while is_needed():
        with server.lock:  # An update that never returns must silence the heartbeat.
            pass
        heartbeat.rest()
