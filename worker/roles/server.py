"""ps-N: hold one slice of every vector."""

import contextlib
import time

from ps.shard import Shard
from worker.common.clock import awake_time
from worker.common.signals import StopSignal
from worker.run.folder import RunFolder
from worker.run.heartbeat import Heartbeat
from worker.run.state import SaveRequest
from worker.training.servers import serve

_SHORTEST_LINGER, _LONGEST_LINGER = 2.0, 8.0


def run(folder: RunFolder, name: str, heartbeat: Heartbeat) -> None:
    stop = StopSignal()
    service = serve(folder, name, heartbeat, Shard(awake_time))
    heartbeat.publish(ready=True)

    def rest() -> None:
        with service.lock:  # An update that never returns must silence the heartbeat.
            pass
        heartbeat.rest()

    while not (stop.received_at or heartbeat.ending):
        rest()
    # Ahead of a preemption, Slurm signals a job's steps, and the chief is in none of them.
    with contextlib.suppress(OSError):
        folder.save_request.write(SaveRequest(is_open=True))
    since = time.monotonic()
    while folder.is_running("chief"):
        patience = _LONGEST_LINGER if folder.save_request.read().is_open else _SHORTEST_LINGER
        if not heartbeat.ending and time.monotonic() - since > patience:
            break
        rest()
