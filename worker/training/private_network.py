"""How the processes of a run on one machine come to share a network namespace, or agree to do without.

No one process keeps it. Each member holds a shared lock on one byte of a file, whose position tells which of its
descriptors is the namespace. A newcomer asks the kernel for any member, and copies that descriptor. If all have died,
no socket is left to reach, and it makes a new namespace.
"""

import contextlib
import fcntl
import functools
import logging
import os
import struct
import time
from collections.abc import Iterator
from pathlib import Path

from ps import network_namespace
from worker.common.errors import InputError

log = logging.getLogger(__name__)

_TURN, _NO_NAMESPACE, _FIRST_DESCRIPTOR = 0, 1, 2
"""Positions in the file."""
_FLOCK = struct.Struct("hhqqi4x")
_PAUSE = 0.002
_SECONDS_FOR_A_MEMBER_TO_DIE = 10


@functools.cache
def join(lock: Path) -> int | None:
    """The run's namespace, or None if it has none. A process first calls this while it has a single thread."""
    # Another user who could open the file could pose as a member. It stays open, since closing drops the lock.
    file = os.open(lock, os.O_RDWR | os.O_CREAT, 0o600)
    with _one_at_a_time(file):
        namespace = _find_or_create(file)
        fcntl.lockf(file, fcntl.LOCK_SH, 1, _NO_NAMESPACE if namespace is None else _FIRST_DESCRIPTOR + namespace)
    return namespace


@contextlib.contextmanager
def _one_at_a_time(file: int) -> Iterator[None]:
    while True:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _TURN)
            break
        except (BlockingIOError, PermissionError):  # NFS can take many seconds to wake a process that blocks.
            time.sleep(_PAUSE)
    try:
        yield
    finally:
        fcntl.lockf(file, fcntl.LOCK_UN, 1, _TURN)


def _find_or_create(file: int) -> int | None:
    deadline = time.monotonic() + _SECONDS_FOR_A_MEMBER_TO_DIE
    while member := _any_member(file):
        pid, position = member
        if position == _NO_NAMESPACE:
            return None
        try:
            return _with_access(os.open(f"/proc/{pid}/fd/{position - _FIRST_DESCRIPTOR}", os.O_RDONLY))
        except OSError as error:  # A dying process keeps its lock for a moment.
            if time.monotonic() > deadline:
                raise InputError(
                    f"cannot enter the run's network namespace, which process {pid} has ({error.strerror}). "
                    "Stop the run, and resume it with --transport zmq."
                ) from None
            time.sleep(_PAUSE)
    try:
        return _with_access(network_namespace.create())
    except OSError as error:
        log.info("RPC cannot be private here, since the run gets no network namespace (%s).", error)
        return None


def _any_member(file: int) -> tuple[int, int] | None:
    """Its process id, and the position of its lock."""
    answer = fcntl.fcntl(file, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, _NO_NAMESPACE, 0, 0))
    kind, _, position, _, pid = _FLOCK.unpack(answer)
    return None if kind == fcntl.F_UNLCK else (pid, position)


def _with_access(namespace: int) -> int:
    try:
        network_namespace.gain_access(namespace)
    except OSError:
        os.close(namespace)
        raise
    return namespace
