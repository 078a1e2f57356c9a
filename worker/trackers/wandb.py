"""Weights & Biases. Its own environment variables, such as WANDB_PROJECT and WANDB_MODE, say where a run goes.

`log` only queues a row, in a process of W&B's that dies with ours. So each row takes the next of W&B's own steps,
by which a later start learns how many have arrived.
"""

import contextlib
import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import wandb
from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined, unused-ignore]

from worker.run.state import Mirrored
from worker.trackers import Row

_STEP = "global_step"
"""W&B's own step may never fall, while the tester's scores arrive late and a resume may go back."""
_BLOCK, _FILE_HEADER, _CHUNK_HEADER = 32768, 7, struct.Struct("<4xHB")
_WHOLE_CHUNK, _LAST_CHUNK = 1, 4


class Tracker:
    def __init__(self, name: str, flags: dict[str, Any], earlier: Mirrored) -> None:
        with contextlib.suppress(Exception, SystemExit):  # Of an attempt that failed, whose process may be dead.
            wandb.teardown()
        self._run = run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "launch"),
            name=os.environ.get("WANDB_NAME", name),
            id=earlier.id,
            resume="allow",
            settings=wandb.Settings(console="off"),
        )
        self.id: str = run.id
        self.spool: str | None = run.settings.sync_file if run.offline else None
        # What was logged offline may be yet to be synced.
        self.is_new = not (run.resumed or run.offline or run.disabled or earlier.spool)
        if run.resumed:
            run.log({}, commit=False)  # Until then, `step` may not know what the server has.
        known = 0 if self.is_new else earlier.rows
        self.rows = self._next = max(known, run.step, _rows_in(earlier.spool) if earlier.unconfirmed else 0)
        run.config.update(flags, allow_val_change=True)
        run.define_metric("*", step_metric=_STEP)

    def log(self, rows: Sequence[Row]) -> None:
        for row in rows:
            values = {_STEP: row[0].step} | {point.tag: point.value for point in row}
            self._run.log(values, step=self._next, commit=True)
            self._next += 1

    def close(self, state: str) -> None:
        self._run.finish(exit_code=int(state == "failed"))


def _rows_in(spool: str | None) -> int:
    """Counted from the start of the run. If the file is gone, its rows are sent again."""
    data = Path(spool).read_bytes() if spool and Path(spool).is_file() else b""
    return max((record.history.step.num + 1 for record in _records(data) if record.HasField("history")), default=0)


def _records(data: bytes) -> Iterator[Record]:
    """The whole ones of an offline run. It has LevelDB's log format, for which wandb offers no reader."""
    position, pending = _FILE_HEADER, b""
    while True:
        if (left := -position % _BLOCK) < _CHUNK_HEADER.size:
            position += left
        if (start := position + _CHUNK_HEADER.size) > len(data):
            return
        size, kind = _CHUNK_HEADER.unpack_from(data, position)
        if (position := start + size) > len(data):
            return
        pending += data[start:position]
        if kind in (_WHOLE_CHUNK, _LAST_CHUNK):
            yield Record.FromString(pending)
            pending = b""
