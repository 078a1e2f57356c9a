"""How a launch deals with whoever asked for it."""

import shlex
from pathlib import Path

from launch.backends.base import Backend
from launch.state.status import Status
from worker.common.errors import InputError
from worker.common.signals import StopSignal


class Listener:
    """This one is a library's: it collects the warnings, asks nothing, and leaves signals alone."""

    def __init__(self) -> None:
        self.warnings: list[str] = []

    def warn(self, text: str) -> None:
        self.warnings.append(text)

    def confirm_overwrite(self, path: Path, contents: str) -> None:
        """Raises `InputError` unless the folder's contents may be replaced."""
        raise InputError(f"{path} already holds {contents}. {overwrite_advice(path)}")

    def before_start(self, backend: Backend) -> None:
        """The checks have passed, and processes are about to start."""

    def starting(self, status: Status) -> None:
        """Called again and again until the run trains."""

    def started(self) -> None:
        """The start is over, for better or worse."""

    @property
    def signal_name(self) -> str | None:
        """That of a signal which has asked for a stop."""
        return None


class SignalListener(Listener):
    """For a process of our own, which saves and stops what it has started when it is told to end."""

    _stop: StopSignal | None = None

    def before_start(self, backend: Backend) -> None:
        self._stop = StopSignal(on_hangup=False, also=backend.stop_signals)

    @property
    def signal_name(self) -> str | None:
        return self._stop.name if self._stop and self._stop.received_at else None


def overwrite_advice(path: Path) -> str:
    resume = f"launch resume {shlex.quote(str(path))}"
    return f"Continue it with `{resume}`, choose another folder with -l, or pass --overwrite."
