"""One shard in a memory-mapped file that every client updates itself, Hogwild-style."""

import errno
import fcntl
import json
import mmap
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from ps.messages import Layout, Progress, Reply, Stamp, Vectors
from ps.shard import Ledger, Shard

_LEDGER_BYTES = 16384


def file_size(layout: Layout) -> int:
    return _LEDGER_BYTES + sum(_lengths(layout).values())


def _kind(layout: Layout, name: str) -> torch.dtype:
    return getattr(torch, layout.dtypes.get(name, "float32"))


def _lengths(layout: Layout) -> dict[str, int]:
    """In bytes, and with the widest types first, which aligns them."""
    sizes = sorted(layout.stored_sizes().items(), key=lambda item: -_kind(layout, item[0]).itemsize)
    return {name: size * _kind(layout, name).itemsize for name, size in sizes}


class SharedShard(Shard):
    """Gradients are applied without a lock. Only the ledger has one, which dies with its holder."""

    count = 1

    def __init__(self, path: Path, layout: Layout) -> None:
        self.layout = layout
        self._path = path
        self._map()

    def call(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Reply]:
        """The shard is its own transport."""
        if not os.fstat(self._file).st_nlink:
            with suppress(OSError):  # Until there is room for a new file, the deleted one still serves.
                self._move_to_new_file()
        return [getattr(self, method)(*arguments[0])]

    @contextmanager
    def ledger(self) -> Iterator[Ledger]:
        fcntl.flock(self._file, fcntl.LOCK_EX)
        try:
            ledger = self._read_ledger()
            yield ledger
            record = json.dumps(vars(ledger) | {"progress": vars(ledger.progress)}).encode() + b"\0"
            if len(record) > _LEDGER_BYTES:
                raise ValueError(f"{len(ledger.metrics)} metrics do not fit in shared memory. Use fewer, or a server.")
            # One system call, so that a kill cannot leave half of it.
            os.pwrite(self._file, record, 0)
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)

    def load(self, layout: Layout, vectors: Vectors, stamp: Stamp) -> Reply:
        with self.ledger() as ledger:
            self._fill(vectors)
            ledger.generation, ledger.progress, ledger.last_push = stamp.generation, stamp.progress, None
        return Reply(stamp)

    def _reply(self, stamp: Stamp, names: Iterable[str]) -> Reply:
        """The client copies them at once."""
        return Reply(stamp, {name: self.vectors[name] for name in names})

    def _map(self) -> None:
        length, lengths = file_size(self.layout), _lengths(self.layout)
        file = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            if os.fstat(file).st_uid != os.geteuid():
                raise OSError(errno.EACCES, "Another user has made the file")
            # Reserved now: touching a page that a full file system cannot supply is a bus error.
            os.posix_fallocate(file, 0, length)
            memory = torch.frombuffer(mmap.mmap(file, length), dtype=torch.uint8, offset=_LEDGER_BYTES)
        except OSError:
            os.close(file)
            raise
        pieces = zip(lengths, memory.split(list(lengths.values())), strict=True)
        self._file, self.vectors = file, {name: piece.view(_kind(self.layout, name)) for name, piece in pieces}

    def _move_to_new_file(self) -> None:
        """systemd empties a user's /dev/shm at logout. The first client to notice brings the contents along."""
        with self.ledger() as old_ledger:
            old_file, old_vectors = self._file, self.vectors
        self._map()
        os.close(old_file)
        with self.ledger() as ledger:
            if not ledger.generation:
                self._fill(old_vectors)
                vars(ledger).update(vars(old_ledger))

    def _fill(self, vectors: Vectors) -> None:
        for name, vector in vectors.items():
            self.vectors[name].copy_(vector)

    def _read_ledger(self) -> Ledger:
        text = os.pread(self._file, _LEDGER_BYTES, 0).partition(b"\0")[0]
        if not text:
            return Ledger()
        fields = json.loads(text)
        return Ledger(**fields | {"progress": Progress(**fields["progress"])})
