"""Staying with a sweep: until a trial trains, or to its end."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace

from launch.runs.listener import Listener
from launch.supervision.replacement import Replacement
from launch.sweeps.folder import SweepFolder
from launch.sweeps.status import Observer, SweepStatus
from launch.sweeps.stop import shut_down
from worker.run.state import Ending

_LARGEST_SHARE_OF_A_CORE = 0.05

Watcher = Callable[[SweepStatus], None]


class SweepLaunch:
    """One start or resume of a sweep, as its caller sees it."""

    def __init__(self, folder: SweepFolder, listener: Listener) -> None:
        self.folder = folder
        self.listener = listener
        self.replacement = Replacement(folder)
        self.watch_command: str | None = None
        self.outcome: SweepStatus | None = None
        """Once the scheduler has left."""

    def until_training(self, on_status: Watcher) -> None:
        """Also returns if the sweep ends. A launch that is interrupted leaves nothing running."""
        with self.stopped_on_error():
            earlier = {
                trial.number for trial in Observer(self.folder).trials() if trial.state in ("finished", "pruned")
            }
            for status in self._statuses():
                trained = {trial.number for trial in status.trials if trial.state in ("running", "finished", "pruned")}
                if trained - earlier and not self.replacement.is_pending:
                    return
                on_status(status)
        self._wind_up()

    def until_ended(self, on_status: Watcher, timeout: float | None = None) -> SweepStatus:
        if self.outcome:
            return self.outcome
        began = time.monotonic()
        with self.replacement.attended():
            for status in self._statuses():
                on_status(status)
                if timeout is not None and time.monotonic() - began >= timeout:
                    raise TimeoutError(f"the sweep in {self.folder.path} goes on after {timeout:g} s")
            return self._wind_up()

    def stopped_on_error(self) -> AbstractContextManager[None]:
        return self.replacement.undone_on_error(lambda ending: shut_down(self.folder, ending))

    def _statuses(self) -> Iterator[SweepStatus]:
        observer = Observer(self.folder)
        while self.folder.scheduler_lock.holder() is not None and not self.listener.signal_name:
            self.replacement.commit_if_due()
            began = time.thread_time()
            yield observer.status()
            time.sleep(max(0.5, (time.thread_time() - began) / _LARGEST_SHARE_OF_A_CORE))

    def _wind_up(self) -> SweepStatus:
        if signal := self.listener.signal_name:
            self.listener.warn("Saving and stopping…")
            shut_down(self.folder, Ending("stopped", f"the launcher received {signal}"))
        status = Observer(self.folder).status()
        self.outcome = replace(status, is_rolled_back=not status.is_live and self.replacement.settle())
        return self.outcome
