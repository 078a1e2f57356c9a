"""The two kinds of small file through which a run's processes see each other."""

import fcntl
import json
import os
import struct
import time
from pathlib import Path
from typing import Any

_BLOCK = 8192
_READ_ATTEMPTS = 5
_FLOCK = struct.Struct("hhqqi4x")


class Record:
    """JSON that is padded and overwritten in place, so that it can still report a full disk.

    Each access opens and closes the file, which is what makes NFS show one host's write to the others.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def write(self, values: dict[str, Any]) -> None:
        data = json.dumps(values).encode()
        file = os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            os.pwrite(file, data.ljust(max(_BLOCK, os.fstat(file).st_size)), 0)
        finally:
            os.close(file)

    def read(self) -> dict[str, Any]:
        for _ in range(_READ_ATTEMPTS):
            try:
                return json.loads(self.path.read_bytes() or b"{}")
            except FileNotFoundError:
                break
            except ValueError:  # Caught in the middle of a write.
                time.sleep(0.002)
        return {}


class Lock:
    """Held by a process until it ends. The kernel names the holder, so a stale process id cannot mislead."""

    _held: dict[Path, int] = {}  # noqa: RUF012

    def __init__(self, path: Path) -> None:
        self.path = path

    def acquire(self) -> bool:
        if self.path in self._held:
            return True
        file = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            os.close(file)
            return False
        self._held[self.path] = file
        return True

    def release(self) -> None:
        os.close(self._held.pop(self.path))

    def holder(self) -> int | None:
        """The id means nothing if the holder is on another machine."""
        # Closing any descriptor of the file would drop our own lock.
        if self.path in self._held:
            return os.getpid()
        try:
            with self.path.open("rb") as file:
                answer = fcntl.fcntl(file, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0))
        except FileNotFoundError:
            return None
        kind, *_, pid = _FLOCK.unpack(answer)
        return None if kind == fcntl.F_UNLCK else pid
