"""Curves for TensorBoard."""

import contextlib
import logging
import os
import struct
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError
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


class Point(NamedTuple):
    tag: str
    step: int
    value: float
    wall_time: float


def read_points(directory: Path) -> list[Point]:
    """As TensorBoard shows them: without those of training that was lost."""
    points: list[Point] = []
    for path in event_files(directory):
        for event, _ in _read_events(path):
            if event.session_log.status == SessionLog.START:
                points = [point for point in points if point.step < event.step]
            points += _points_of(event)
    return points


def event_files(directory: Path) -> list[Path]:
    return sorted(directory.glob("events.out.tfevents.*"))


def points_after(path: Path, position: int) -> Iterator[tuple[list[Point], int]]:
    """Those of each event from that byte on, and the byte at which the next begins."""
    return ((_points_of(event), end) for event, end in _read_events(path, position))


def _points_of(event: Event) -> list[Point]:
    return [Point(each.tag, event.step, each.simple_value, event.wall_time) for each in event.summary.value]


def _read_events(path: Path, start: int = 0) -> Iterator[tuple[Event, int]]:
    """Up to one that is cut off. TensorBoard's own reader logs, and takes seconds over its checksums."""
    with path.open("rb") as file:
        file.seek(start)
        data, position = file.read(), 0
    with contextlib.suppress(struct.error, DecodeError):
        while True:
            (size,) = struct.unpack_from("<Q4x", data, position)
            event = Event.FromString(struct.unpack_from(f"12x{size}s4x", data, position)[0])
            position += size + 16
            yield event, start + position
