"""Curves for TensorBoard."""

import contextlib
import io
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

_MOST_UNWRITTEN_BYTES = 2**20
"""Later points are dropped, which leaves a gap in the curves."""


class EventLog:
    """Writes at once and without a thread. What a full disk refuses is written when there is room again."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._begin_file()

    def rewind(self, step: int) -> None:
        """Have TensorBoard drop earlier points beyond `step`: that training was lost."""
        start = Event(wall_time=time.time(), step=step + 1, session_log=SessionLog(status=SessionLog.START))
        self._append(start)

    def write(self, scalars: dict[str, float], step: int) -> None:
        values = [Summary.Value(tag=name, simple_value=value) for name, value in scalars.items()]
        self._append(Event(wall_time=time.time(), step=step, summary=Summary(value=values)))

    def _begin_file(self) -> None:
        self._path = self._directory / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        self._size, self._unwritten = 0, io.BytesIO()
        self._append(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def _append(self, event: Event) -> None:
        if self._size and not self._path.exists():
            self._begin_file()
        if self._unwritten.tell() < _MOST_UNWRITTEN_BYTES or event.HasField("session_log"):
            RecordWriter(self._unwritten).write(event.SerializeToString())
        try:
            self._directory.mkdir(exist_ok=True)
            # From the end of the last whole record. Half of one would hide all that follows it from any reader.
            with open(self._path, "wb", opener=lambda path, _: os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)) as file:
                file.seek(self._size)
                file.write(self._unwritten.getvalue())
        except OSError as error:
            log.warning("Cannot write to %s: %s", self._path, error.strerror)
        else:
            self._size, self._unwritten = self._size + self._unwritten.tell(), io.BytesIO()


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
