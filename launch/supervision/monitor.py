"""monitor: start and supervise the other processes, show the dashboard, and clean up at the end."""

import contextlib
import itertools
import logging
import os
import sys
import threading
import time
from pathlib import Path

from launch.backends.modes import backend_for
from launch.backends.placement import home_overrides
from launch.backends.signalling import descendants, kill_after_grace, kill_left_behind
from launch.state.status import pending_work, read_status
from launch.supervision.remote_hosts import RemoteHosts
from launch.supervision.replacement import Replacement
from launch.supervision.shutdown import shut_down
from launch.supervision.supervisor import Supervisor
from launch.supervision.watchdog import Ticker, Watchdog
from launch.supervision.windows import LogWindows
from launch.views.dashboard import dashboard
from launch.views.screen import Screen
from worker.common.clock import awake_time
from worker.common.errors import InputError, RunFailed
from worker.common.files import last_lines
from worker.common.signals import StopSignal
from worker.run.folder import RunFolder
from worker.run.heartbeat import INTERVAL, Heartbeat
from worker.run.state import Counter, Ending

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_DRAWINGS, _SHARE_FOR_DRAWING = 2.0, 0.03
_SHORTEST_STALL_WHILE_STARTING = 300.0
_SECONDS_TO_NOTICE_A_DELETION = 3.0
_MOST_STEPS_FOR_AN_UPDATE = 100_000
"""More count as no progress, since an episode may never end."""


def run(folder: RunFolder, name: str, heartbeat: Heartbeat) -> None:
    stop = StopSignal()
    is_done = threading.Event()
    pulse = threading.Thread(target=_keep_pulse, args=(folder, is_done), daemon=True)
    pulse.start()
    monitor = Monitor(folder)
    try:
        _supervise(folder, monitor, heartbeat, stop)
    finally:
        if heartbeat.deletion.is_deleted():
            monitor.abandon()
            heartbeat.deletion.clean_up()
    if ending := folder.ending():
        monitor.windows.show([])
        shut_down(folder, ending, monitor.supervisor.processes())
        monitor.supervisor.close()
        monitor.remote_hosts.hang_up()
        log.info("The run has %s: %s", ending.state, ending.reason)
        is_done.set()
        pulse.join()
        if Replacement(folder).settle_if_unattended():
            os._exit(0)  # A last heartbeat would land in the run that is back.


def _supervise(folder: RunFolder, monitor: "Monitor", heartbeat: Heartbeat, stop: StopSignal) -> None:
    """Until the run is over."""
    screen = Screen(whole_window=True) if sys.stdout.isatty() else None
    next_drawing = 0.0
    for elapsed in Ticker(INTERVAL, sleep=monitor.supervisor.pause, clock=awake_time):
        heartbeat.beat()
        if stop.received_at:
            folder.end(Ending("stopped", f"the monitor received {stop.name}"))
        if stop.received_at or folder.is_over():
            break
        try:
            monitor.tick(elapsed)
        except RunFailed as failure:
            folder.end(Ending("failed", str(failure)))
            break
        heartbeat.publish(ready=True, probe=monitor.remote_hosts.probe)
        if screen and (began := time.monotonic()) >= next_drawing:
            with contextlib.suppress(OSError, InputError):  # The window may just have been closed.
                screen.show(dashboard(read_status(folder), *screen.size))
            next_drawing = began + max(_SECONDS_BETWEEN_DRAWINGS, (time.monotonic() - began) / _SHARE_FOR_DRAWING)


def _keep_pulse(folder: RunFolder, is_done: threading.Event) -> None:
    """From a thread, since other machines must see life also through a long start or a long save."""
    for count in itertools.count():
        with contextlib.suppress(OSError):
            folder.pulse.renew(Counter(count))
        if is_done.wait(INTERVAL):
            return


def _innermost_calls(log: Path, count: int = 30) -> str:
    """Of the stack that ends a log. They come first, and faulthandler writes up to 100."""
    _, heading, stack = last_lines(log, 110).rpartition("(most recent call first):\n")
    return "\n".join(stack.splitlines()[:count]) if heading else last_lines(log, count)


class Monitor:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._run = run = folder.read_run()
        self._stall, self._pending_steps = Watchdog(), 0
        self._planned: list[str] = []
        self._backend = backend_for(run.settings, run.launch_id)
        self.supervisor = Supervisor(folder, "monitor", self._backend, folder.supervision)
        self.remote_hosts = RemoteHosts(folder, run)
        self.windows = LogWindows(folder, run)

    def tick(self, elapsed: float) -> None:
        """Raises `RunFailed` when the run cannot be saved."""
        self.remote_hosts.tick(elapsed, self.supervisor.has_trained)
        if (names := self.remote_hosts.at_home) != self._planned:
            self.supervisor.take_on(self._backend.plan(self._folder, names, home_overrides(self._run)))
            self._planned = list(names)
        self.supervisor.tick(elapsed, agents=self.remote_hosts.states())
        self.windows.show(self.remote_hosts.elsewhere())
        self._check_progress(elapsed)
        Replacement(self._folder).commit_if_due()

    def abandon(self) -> None:
        """The folder is gone, so nothing can be saved. A process that hangs would never notice that."""
        processes = list(self.supervisor.processes().values())
        helpers = [helper for process in processes for helper in descendants(process)]
        self.windows.show([])
        kill_after_grace([*processes, *helpers], _SECONDS_TO_NOTICE_A_DELETION)
        kill_left_behind(self.supervisor.identity)
        self.supervisor.close()
        self.remote_hosts.hang_up()

    def _check_progress(self, elapsed: float) -> None:
        settings = self._run.settings
        progress = self._folder.progress.read()
        limit = max(settings.stall_timeout, 0 if self.supervisor.has_trained else _SHORTEST_STALL_WHILE_STARTING)
        if self._stall.seconds > limit / 2:  # On a slow simulator, one round may take longer than the limit.
            workers = (self._folder.record(f"w-{index}").read() for index in range(settings.num_workers))
            self._pending_steps = min(pending_work(workers, progress)[0], _MOST_STEPS_FOR_AN_UPDATE)
        stalled = self._stall.update((progress.step, progress.updates, self._pending_steps), elapsed)
        if stalled > limit and not (self._folder.ending() or self._folder.record("chief").read().is_finishing):
            self.supervisor.dump_stacks()
            self.remote_hosts.dump_stacks()
            time.sleep(0.5)
            raise RunFailed(
                f"No update arrived for {limit:g} s (--stall-timeout). {self.remote_hosts.troubles()}"
                "Each log now ends with its process's stack. "
                f"That of w-0:\n{_innermost_calls(self._folder.log(settings.session, 'w-0'))}"
            )
