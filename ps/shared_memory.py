"""One shard in a memory-mapped file that every client updates itself, Hogwild-style."""

import fcntl
import json
import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from ps.messages import Layout, Progress, Reply, Stamp, Vectors
from ps.shard import Ledger, Shard

_LEDGER_BYTES = 16384


class SharedShard(Shard):
    """Gradients are applied without a lock. Only the ledger has one, which dies with its holder."""

    count = 1

    def __init__(self, path: Path, layout: Layout) -> None:
        sizes = layout.stored_sizes()
        length = _LEDGER_BYTES + 4 * sum(sizes.values())
        self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        # Reserved now: touching a page that a full file system cannot supply is a bus error.
        os.posix_fallocate(self._file, 0, length)
        memory = torch.frombuffer(mmap.mmap(self._file, length), dtype=torch.float32, offset=_LEDGER_BYTES)
        self.layout = layout
        self.vectors = dict(zip(sizes, memory.split(list(sizes.values())), strict=True))

    def call(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Reply]:
        """The shard is its own transport."""
        return [getattr(self, method)(*arguments[0])]

    @contextmanager
    def ledger(self) -> Iterator[Ledger]:
        fcntl.flock(self._file, fcntl.LOCK_EX)
        try:
            ledger = self._read_ledger()
            yield ledger
            record = json.dumps(asdict(ledger)).encode() + b"\0"
            if len(record) > _LEDGER_BYTES:
                raise ValueError(f"{len(ledger.metrics)} metrics do not fit in shared memory. Use fewer, or a server.")
            # One system call, so that a kill cannot leave half of it.
            os.pwrite(self._file, record, 0)
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)

    def load(self, layout: Layout, vectors: Vectors, stamp: Stamp) -> Reply:
        with self.ledger() as ledger:
            for name, vector in vectors.items():
                self.vectors[name].copy_(vector)
            ledger.generation, ledger.progress, ledger.last_push = stamp.generation, stamp.progress, None
        return Reply(stamp)

    def _read_ledger(self) -> Ledger:
        text = os.pread(self._file, _LEDGER_BYTES, 0).partition(b"\0")[0]
        if not text:
            return Ledger()
        fields = json.loads(text)
        return Ledger(**fields | {"progress": Progress(**fields["progress"])})
