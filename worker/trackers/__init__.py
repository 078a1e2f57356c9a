"""Experiment trackers. Each has a module here, named as its extra is, with a class `Tracker`."""

from collections.abc import Sequence
from typing import Any, Protocol

from worker.run.events import Point
from worker.run.state import Mirrored

Row = list[Point]
"""The points of one event, which share a step."""


class TrackedRun(Protocol):
    """Any call may be slow, and may raise anything."""

    id: str
    is_new: bool
    """It has nothing of the run, as in another store than before."""
    rows: int | None
    """How many rows it had as it was opened. None if `log` returns only once they are safe, and never loses any."""
    spool: str | None
    """A local file that takes the rows, to be handed back when the run is opened again."""

    def __init__(self, name: str, flags: dict[str, Any], earlier: Mirrored) -> None:
        """Goes on with the tracker's run of the earlier id, or else makes one."""

    def log(self, rows: Sequence[Row]) -> None: ...

    def close(self, state: str) -> None:
        """`state` is finished, stopped or failed. Returns once every row is safe."""
