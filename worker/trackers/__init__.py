"""Experiment trackers. Each has a module here, named as its extra is, with a class `Tracker`."""

from collections.abc import Sequence
from typing import Any, Protocol

from worker.run.events import Point


class TrackedRun(Protocol):
    """Any call may be slow, and may raise anything."""

    id: str

    def __init__(self, name: str, flags: dict[str, Any], run_id: str | None) -> None:
        """Goes on with the tracker's run of that id, or else makes one."""

    def log(self, points: Sequence[Point]) -> None: ...

    def close(self, state: str) -> None:
        """`state` is finished, stopped or failed."""
