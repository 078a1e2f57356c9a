"""A network namespace with nothing but a loopback, which only the processes of its maker's user can enter.

A namespace is named by a descriptor, and lives as long as a process has one. Single threads enter it, so the rest of a
process keeps the host's network.
"""

import ctypes
import fcntl
import os
import socket
import struct
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_CLONE_NEWUSER, _CLONE_NEWNET = 0x10000000, 0x40000000
_NS_GET_USERNS = 0xB701
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_CAPABILITY_VERSION, _CAP_SYS_ADMIN = 0x20080522, 21
_LONGEST_ANSWER = 1024
_libc = ctypes.CDLL(None, use_errno=True)


def create() -> int:
    """Raises `OSError` where the system forbids it. A child makes it, since a half-made one cannot be left again."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            if not (child := os.fork()):
                try:
                    socket.send_fds(theirs, [b"made"], [_unshare()])
                except OSError as error:
                    theirs.send(str(error.strerror).encode())
                finally:
                    os._exit(0)
        answer, descriptors, *_ = socket.recv_fds(ours, _LONGEST_ANSWER, 1)
    os.waitpid(child, 0)
    if not descriptors:
        raise OSError(answer.decode() or "the attempt was killed")
    os.set_inheritable(descriptors[0], False)
    return descriptors[0]


def gain_access(namespace: int) -> None:
    """Lets this process use `run_inside`. Unless it is root's, it must still have a single thread."""
    if _is_root():
        return
    owner = fcntl.ioctl(namespace, _NS_GET_USERNS)
    try:
        _call("setns", owner, _CLONE_NEWUSER)
    finally:
        os.close(owner)
    # That has granted every capability, with which the process could write to its user's read-only files.
    needed = 1 << _CAP_SYS_ADMIN
    _call("capset", (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)(needed, needed))


def run_inside(namespace: int, function: Callable[[], object]) -> None:
    """From a short-lived thread. The threads that `function` starts stay inside, and so do their sockets."""

    def enter_and_run() -> None:
        _call("setns", namespace, _CLONE_NEWNET)
        function()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(enter_and_run).result()


def _unshare() -> int:
    user, group = os.geteuid(), os.getegid()
    if _is_root():
        _call("unshare", _CLONE_NEWNET)
    else:
        _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNET)
        for name, text in {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}.items():
            Path("/proc/self", name).write_text(text)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    return os.open("/proc/self/ns/net", os.O_RDONLY)


def _is_root() -> bool:
    """Root gets no user namespace, in which it would lose its rights to other users' files."""
    return os.geteuid() == 0


def _call(function: str, *arguments: object) -> None:
    if getattr(_libc, function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
