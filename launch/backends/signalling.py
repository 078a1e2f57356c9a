"""Signals to processes that may vanish at any moment. psutil refuses a process id that was reused."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Collection

import psutil

STACK_DUMP_SIGNAL = signal.SIGUSR1
OWNER = "LAUNCH_OWNER"
"""An environment variable that a process hands down, by which its children are known after it has died."""


def find(pid: int | None) -> psutil.Process | None:
    """For a lock that is held elsewhere, a file system may name the process 0 or, as CephFS does, one below 0."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid) if pid and pid > 0 else None
    return None


def is_alive(process: psutil.Process) -> bool:
    try:
        # A killed process turns zombie before its other threads have gone and its locks are free.
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.NoSuchProcess:
        return False


def is_frozen(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_STOPPED
    return False


def send(process: psutil.Process, *signals: signal.Signals) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for number in signals:
            process.send_signal(number)


def descendants(process: psutil.Process) -> list[psutil.Process]:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.children(recursive=True)
    return []


def kill_helpers(pid: int) -> None:
    """Kill what a process has started, such as an environment's simulator."""
    for helper in descendants(psutil.Process(pid)):
        send(helper, signal.SIGKILL)


def kill_left_behind(identity: str, names: Collection[str] | None = None) -> None:
    """What these processes of a launch, or any, have started. A simulator may have left their process group."""
    for process in psutil.process_iter(["environ"]):
        launch, _, name = (process.info["environ"] or {}).get(OWNER, "").partition("/")
        if launch == identity and (names is None or name in names):
            send(process, signal.SIGKILL)


def exit_when(condition: Callable[[], bool]) -> None:
    """End this process and its helpers, from a thread: the main one may be stuck on a lost file system."""

    def watch() -> None:
        while not condition():
            time.sleep(0.5)
        kill_helpers(os.getpid())
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def reap(process: psutil.Process) -> None:
    """Collect a dead process, and kill what it left in its process group."""
    # A group's id is not reused while the group has members, unless the id names a new process.
    if process.is_running() or not psutil.pid_exists(process.pid):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        os.waitpid(process.pid, os.WNOHANG)


def kill_after_grace(processes: list[psutil.Process], seconds: float) -> None:
    if not wait_until(lambda: not any(map(is_alive, processes)), seconds):
        for process in processes:
            send(process, signal.SIGKILL)
        wait_until(lambda: not any(map(is_alive, processes)), seconds)


def adopt(pid: int) -> psutil.Process:
    """A process that may be our child and outlive us. If it ends first, it leaves no zombie in a long-lived caller."""

    def collect() -> None:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, 0)

    process = psutil.Process(pid)
    threading.Thread(target=collect, daemon=True).start()
    return process


def wait_until(condition: Callable[[], object], seconds: float, pause: float = 0.05) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True
