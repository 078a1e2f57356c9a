"""Curves for TensorBoard."""

import logging
import os
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

log = logging.getLogger(__name__)


class EventLog:
    """Writes at once and without a thread, so that a full disk costs some points and nothing more."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        self._append(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def rewind(self, step: int) -> None:
        """Have TensorBoard drop earlier points beyond `step`: that training was lost."""
        start = Event(wall_time=time.time(), step=step + 1, session_log=SessionLog(status=SessionLog.START))
        self._append(start)

    def write(self, scalars: dict[str, float], step: int) -> None:
        values = [Summary.Value(tag=name, simple_value=value) for name, value in scalars.items()]
        self._append(Event(wall_time=time.time(), step=step, summary=Summary(value=values)))

    def _append(self, event: Event) -> None:
        try:
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("ab") as file:
                RecordWriter(file).write(event.SerializeToString())
        except OSError as error:
            log.warning("Cannot write to %s: %s", self._path, error.strerror)
