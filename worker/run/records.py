"""The two kinds of small file through which a run's processes see each other."""

import contextlib
import fcntl
import json
import os
import struct
import threading
import time
from pathlib import Path
from typing import Any, Generic, TypeVar

_BLOCK = 8192
_READ_ATTEMPTS = 5
_FLOCK = struct.Struct("hhqqi4x")
_GUARD = threading.Lock()

T = TypeVar("T")


class Record(Generic[T]):
    """JSON that is padded and overwritten in place, so that it can still report a full disk.

    Each access opens and closes the file, which is what makes NFS show one host's write to the others.
    """

    def __init__(self, path: Path, kind: type[T]) -> None:
        """`kind` is a dataclass."""
        self.path = path
        self._kind = kind
        self._was_renewed = False

    def write(self, value: T | None) -> None:
        self._write(value, os.O_CREAT)

    def renew(self, value: T) -> None:
        """For a record that is written many times a second. Bringing it back would make `rm -r` fail on its folder."""
        with contextlib.suppress(FileNotFoundError):
            self._write(value, 0 if self._was_renewed else os.O_CREAT)
            self._was_renewed = True

    def _write(self, value: T | None, flags: int) -> None:
        data = json.dumps(value or {}, default=vars).encode()
        file = os.open(self.path, os.O_WRONLY | flags, 0o666)
        try:
            os.pwrite(file, data.ljust(max(_BLOCK, os.fstat(file).st_size)), 0)
        finally:
            os.close(file)

    def update(self, **changes: Any) -> None:
        self.write(self._kind(**vars(self.read()) | changes))

    def read(self) -> T:
        """With the type's defaults while nothing is written."""
        return self.find() or self._kind()

    def find(self) -> T | None:
        for _ in range(_READ_ATTEMPTS):
            try:
                values = json.loads(self.path.read_bytes() or b"{}")
            except (FileNotFoundError, NotADirectoryError):
                break
            except ValueError:  # Caught in the middle of a write.
                time.sleep(0.002)
            else:
                # Another version may have written other fields.
                known = {name: value for name, value in values.items() if name in self._kind.__annotations__}
                return self._kind(**known) if known else None
        return None


class Lock:
    """Held by a process until it ends. The kernel names the holder, so a stale process id cannot mislead."""

    _held: dict[Path, int] = {}  # noqa: RUF012

    def __init__(self, path: Path) -> None:
        self.path = path

    def acquire(self) -> bool:
        """False also if another thread has it."""
        with _GUARD:
            if self.path in self._held:
                return False
            file = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                os.close(file)
                return False
            self._held[self.path] = file
            return True

    def release(self) -> None:
        with _GUARD:
            os.close(self._held.pop(self.path))

    def is_lost(self) -> bool:
        """Whether this process holds it on a file that the path no longer leads to."""
        try:
            return self.path in self._held and not os.path.samestat(self.path.stat(), os.fstat(self._held[self.path]))
        except (FileNotFoundError, NotADirectoryError):
            return True

    def holder(self) -> int | None:
        """The id means nothing if the holder is on another machine."""
        with _GUARD:  # Closing any descriptor of the file would drop our own lock.
            if self.path in self._held:
                return os.getpid()
            try:
                with self.path.open("rb") as file:
                    answer = fcntl.fcntl(file, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0))
            except FileNotFoundError:
                return None
        kind, *_, pid = _FLOCK.unpack(answer)
        return None if kind == fcntl.F_UNLCK else pid
