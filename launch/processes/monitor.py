"""monitor: start and supervise the other processes, show the dashboard, and clean up at the end."""

import contextlib
import logging
import sys
import time

from launch.processes.shutdown import shut_down
from launch.processes.supervisor import Supervisor
from launch.status import read_status
from launch.views.dashboard import Screen
from worker.errors import InputError, RunFailure
from worker.heartbeat import Heartbeat
from worker.run_folder import Ending, RunFolder
from worker.signals import StopSignal

log = logging.getLogger(__name__)

_TICK = 0.5
_SECONDS_BETWEEN_DRAWINGS = 2.0


def run(folder: RunFolder, name: str, heartbeat: Heartbeat) -> None:
    stop = StopSignal()
    supervisor = Supervisor(folder)
    screen = Screen(whole_window=True) if sys.stdout.isatty() else None
    drawn_at = 0.0
    while not folder.is_over():
        try:
            if stop.received_at:
                folder.end(Ending("stopped", f"the monitor received {stop.name}"))
                break
            supervisor.tick()
        except RunFailure as failure:
            folder.end(Ending("failed", str(failure)))
            break
        heartbeat.publish(ready=True)
        if screen and time.monotonic() - drawn_at >= _SECONDS_BETWEEN_DRAWINGS:
            drawn_at = time.monotonic()
            with contextlib.suppress(OSError, InputError):  # The window may just have been closed.
                screen.show(read_status(folder))
        time.sleep(_TICK)
    if ending := folder.ending():
        shut_down(folder, ending, supervisor.processes())
        log.info("The run has %s: %s", ending.state, ending.reason)
