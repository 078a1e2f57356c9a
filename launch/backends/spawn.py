"""Starting a planned process as a background child."""

import os
import signal
import subprocess
from collections.abc import Callable, Collection

from launch.backends.plan import ProcessSpec


def spawn(spec: ProcessSpec, new_session: bool, screen: int | None = None, keeps: Collection[int] = ()) -> int:
    """It leads a process group of its own, and inherits only the descriptors that it `keeps`.

    Its standard output goes to the `screen`, if there is one, and all else to its log.
    """
    with spec.log.open("ab") as log:
        # Not os.posix_spawn, which cannot start a session in conda-forge's Python.
        child = subprocess.Popen(
            spec.argv,
            env=os.environ | spec.environment,
            stdin=subprocess.DEVNULL,
            stdout=screen or log,
            stderr=log,
            pass_fds=keeps,
            start_new_session=new_session,
            process_group=None if new_session else 0,
            preexec_fn=_signal_reset(new_session),
        )
    child.returncode = 0  # The caller collects it by its id, so subprocess must not.
    return child.pid


def _signal_reset(new_session: bool) -> Callable[[], None] | None:
    """The caller may block or ignore signals that the child needs. Undoing that takes a slower kind of fork."""
    is_deaf_to_hangup = new_session and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN

    def reset() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        if is_deaf_to_hangup:
            signal.signal(signal.SIGHUP, signal.SIG_DFL)

    return reset if is_deaf_to_hangup or signal.pthread_sigmask(signal.SIG_BLOCK, ()) else None
