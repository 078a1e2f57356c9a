"""Staying with a run: through its start, or to its end."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

import psutil

from launch.backends.modes import backend_for, live_job, submitted_job
from launch.backends.signalling import is_alive, wait_until
from launch.runs.listener import Listener
from launch.state.status import Status, read_status
from launch.supervision.replacement import Replacement
from launch.supervision.shutdown import shut_down, stop_run
from worker.common.files import last_lines
from worker.run.folder import RunFolder
from worker.run.state import KILLED, Ending

_PATIENCE_WITH_THE_QUEUE = 15
_SECONDS_BETWEEN_LOOKS_AT_THE_QUEUE = 5


class Launch:
    """One start or resume of a run, as its caller sees it."""

    def __init__(self, folder: RunFolder, listener: Listener) -> None:
        self.folder = folder
        self.listener = listener
        self.replacement = Replacement(folder)
        self.monitor: psutil.Process | None = None
        """None if a job starts it, or somebody else did."""
        self.outcome: Status | None = None
        """Once the run has ended."""

    def until_training(self, waits_in_queue: bool) -> None:
        """Also returns if the run ends, or stays in a queue. A launch that is interrupted leaves nothing running."""
        with self.stopped_on_error():
            try:
                status = self._through_start(waits_in_queue)
            finally:
                self.listener.started()
        if not status.is_live or self.folder.is_over() or self.listener.signal_name:
            self._wind_up()

    def until_ended(self, on_status: Callable[[Status], None] = lambda _: None, timeout: float | None = None) -> Status:
        if self.outcome:
            return self.outcome
        began = time.monotonic()
        with self.replacement.attended():
            while not self.listener.signal_name and _is_under_way(status := read_status(self.folder)):
                on_status(status)
                pause = _SECONDS_BETWEEN_LOOKS_AT_THE_QUEUE if status.job and status.job.is_waiting else 0.5
                if timeout is not None and (pause := min(pause, began + timeout - time.monotonic())) <= 0:
                    raise TimeoutError(f"the run in {self.folder.path} goes on after {timeout:g} s")
                time.sleep(pause)
            return self._wind_up()

    def stopped_on_error(self) -> AbstractContextManager[None]:
        return self.replacement.undone_on_error(lambda ending: stop_run(self.folder, ending, self._starting()))

    def _through_start(self, waits_in_queue: bool) -> Status:
        folder, began = self.folder, time.monotonic()
        while True:
            self.replacement.commit_if_due()
            status = read_status(folder)
            is_training = status.state == "running" and status.ready == len(status.processes)
            if (is_training and not self.replacement.is_pending) or self.listener.signal_name or folder.is_over():
                return status
            is_queued = status.job and status.job.is_waiting and time.monotonic() - began > _PATIENCE_WITH_THE_QUEUE
            if (is_queued and not waits_in_queue) or not (self.monitor or status.is_live):
                return status
            if self.monitor and not is_alive(self.monitor):
                log = folder.log(status.settings.session, "monitor")
                folder.end(Ending("failed", f"The monitor died during start-up:\n{last_lines(log, 20)}"))
            self.listener.starting(status)
            time.sleep(_SECONDS_BETWEEN_LOOKS_AT_THE_QUEUE if is_queued else 0.2)

    def _wind_up(self) -> Status:
        folder, signal = self.folder, self.listener.signal_name
        if signal:
            self.listener.warn("Saving and stopping…")
            stop_run(folder, Ending("stopped", f"the launcher received {signal}"), self._starting())
        elif self.monitor or (folder.is_over() and read_status(folder).is_live and not submitted_job(folder)):
            shut_down(folder, KILLED, self._starting())
        else:
            wait_until(lambda: not live_job(folder), _PATIENCE_WITH_THE_QUEUE)
        status = read_status(folder)
        self.outcome = replace(status, is_rolled_back=self.replacement.settle())
        if signal and status.state == "stopped" and not self.outcome.is_rolled_back:
            backend_for(status.settings).after_signal(signal)
        return self.outcome

    def _starting(self) -> dict[str, psutil.Process]:
        return {"monitor": self.monitor} if self.monitor else {}


def _is_under_way(status: Status) -> bool:
    """A job is followed until its scheduler has let go of it, since it may be requeued."""
    if status.is_live and not status.folder.is_over():
        return True
    job = submitted_job(status.folder)
    return job is not None and job.may_return
