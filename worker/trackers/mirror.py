"""Handing each point of the event files to one tracker, once, whatever is killed meanwhile."""

import contextlib
import importlib
import itertools
import json
import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from worker.common.files import write_atomically
from worker.run.events import event_files, points_after
from worker.run.folder import RunFolder
from worker.run.state import Mirrored
from worker.trackers import Row, TrackedRun
from worker.trackers.flags import public_flags

log = logging.getLogger(__name__)

_POINTS_PER_BATCH = 500


class Mirror:
    """After any error, make a new one: it asks the tracker what has arrived."""

    def __init__(self, folder: RunFolder, tracker: str) -> None:
        self._folder = folder
        self._record = folder.mirrored(tracker)
        earlier, kind = self._record.read(), importlib.import_module(f"worker.trackers.{tracker}")
        name = "/".join(folder.path.parts[-2:]).lstrip("/")
        self._tracked: TrackedRun = kind.Tracker(name, public_flags(folder.read_run().settings), earlier)
        rows = self._tracked.rows or 0
        self._sent = {} if self._tracked.is_new else self._positions_after(earlier, rows - earlier.rows)
        self._mirrored = Mirrored(self._tracked.id, dict(self._sent), rows, spool=self._tracked.spool)
        self._note(self._mirrored)
        log.info("Mirroring to %s, as its run %s.", tracker, self._tracked.id)

    def catch_up(self) -> None:
        for path in self._files():
            batch, points = list[Row](), 0
            for row, end in _rows(path, self._sent.get(path.name, 0)):
                batch.append(row)
                if (points := points + len(row)) >= _POINTS_PER_BATCH:
                    self._send(batch, path.name, end)
                    batch, points = [], 0
            if batch:
                self._send(batch, path.name, end)

    def close(self) -> None:
        self._tracked.close(ending.state if (ending := self._folder.ending()) else "stopped")
        self._confirm()

    def _send(self, batch: list[Row], file: str, end: int) -> None:
        is_queued = self._tracked.rows is not None
        if is_queued:  # Noted first, or not sent at all.
            earlier, count = self._mirrored.unconfirmed, len(batch)
            if earlier and earlier[-1][0] == file:
                earlier, count = earlier[:-1], count + earlier[-1][1]
            self._note(replace(self._mirrored, unconfirmed=[*earlier, (file, count)]))
        self._tracked.log(batch)
        self._sent[file] = end
        if not is_queued:
            self._confirm()

    def _confirm(self) -> None:
        rows = self._mirrored.rows + sum(count for _, count in self._mirrored.unconfirmed)
        with contextlib.suppress(OSError):  # On a full disk, the next note catches up.
            self._note(replace(self._mirrored, positions=dict(self._sent), rows=rows, unconfirmed=[]))

    def _positions_after(self, earlier: Mirrored, arrived: int) -> dict[str, int]:
        """`arrived` counts the first of the unconfirmed rows."""
        positions, paths = dict(earlier.positions), {path.name: path for path in self._files()}
        for file, count in earlier.unconfirmed:
            if file in paths and arrived > 0:
                for _, end in itertools.islice(_rows(paths[file], positions.get(file, 0)), min(count, arrived)):
                    positions[file] = end
            arrived -= count
        return positions

    def _files(self) -> list[Path]:
        return [*event_files(self._folder.train_events), *event_files(self._folder.eval_events)]

    def _note(self, mirrored: Mirrored) -> None:
        """Not in place, since this record grows, and half of it would lose the tracked run's id."""
        write_atomically(self._record.path, json.dumps(vars(mirrored)).encode())
        self._mirrored = mirrored


def _rows(path: Path, position: int) -> Iterator[tuple[Row, int]]:
    return ((points, end) for points, end in points_after(path, position) if points)
