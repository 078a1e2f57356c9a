"""One tmux window per process.

A window only shows its process, which is a child of whoever started it. What tmux itself starts has the environment,
CPUs, priority, limits and cgroup of the tmux server, which may stem from another login or batch job.
"""

import itertools
import logging
import os
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from launch.backends.base import Backend
from launch.backends.forking import Forked
from launch.backends.plan import ProcessSpec
from launch.backends.spawn import spawn
from worker.common.errors import InputError
from worker.settings import Settings

if TYPE_CHECKING:
    from launch.backends.tmux_session import Window

log = logging.getLogger(__name__)

_CLOSE_ON_EXIT = 'tmux set-option -w -t "$TMUX_PANE" remain-on-exit off'
# When the job that the tmux server lives in ends, this shell is killed within the pause, and the process goes on.
_STAY_WITH_THE_PROCESS = """\
trap 'sleep 0.5; [ -p /proc/$pid/fd/$lifeline ] && kill -HUP $pid' HUP
trap 'kill -INT $pid' INT
read _ </proc/$pid/fd/$lifeline"""


class Tmux(Backend):
    """Never kills a session: a window closes with its process, and the session with its last window."""

    whereabouts = "one window each in the tmux session {session}"
    fallback = "nohup"
    detaches = True

    def is_installed(self) -> bool:
        return bool(shutil.which("tmux"))

    def with_free_names(self, given: Mapping[str, Any]) -> Settings:
        from launch.backends.tmux_session import session_names  # Most commands can do without libtmux.

        wanted, taken = self.settings.session, session_names()
        if wanted in taken and "session" in given:
            raise InputError(f"--session: tmux already has a session named {wanted}")
        candidates = itertools.chain([wanted], (f"{wanted[:58]}-{number}" for number in itertools.count(2)))
        return self.settings.changed(session=next(name for name in candidates if name not in taken))

    def watch_command(self) -> str:
        return f"tmux attach -t {self.settings.session}"

    def start(self, spec: ProcessSpec) -> int:
        if spec.name == "monitor":
            return self._start_on_screen(spec)
        started = _spawn_with_lifeline(spec)
        try:
            self.show_forked(spec, started)
        except OSError as error:
            log.warning("%s runs without a window: %s", spec.name, error)
        return started.pid

    def show_forked(self, spec: ProcessSpec, forked: Forked) -> None:
        """A window that follows the log, closes with the process, and passes on its own closing and Ctrl-C."""
        path = shlex.quote(str(spec.log))
        follow = f": >>{path}; tail -n 100 -f -s 5 --pid=$$ {path} &"
        self._open(spec.name, follow, f"pid={forked.pid} lifeline={forked.lifeline}", _STAY_WITH_THE_PROCESS)

    def show_log(self, name: str, log: Path) -> int:
        """A window for a process that runs elsewhere. It closes when the caller ends."""
        path = shlex.quote(str(log))
        # Following by name reopens the file, and so gets past the size that NFS has cached.
        return self._open(name, f": >>{path}; exec tail -F --max-unchanged-stats=1 --pid={os.getpid()} {path}").pid

    def _start_on_screen(self, spec: ProcessSpec) -> int:
        """The process draws on its window's terminal. So the window comes first, and is then told whom it shows."""
        window = self._open(spec.name, "stty -echo; read pid lifeline", _STAY_WITH_THE_PROCESS)
        spec = replace(spec, environment=spec.environment | {"TERM": window.terminal_type})
        try:
            with os.fdopen(os.open(window.tty, os.O_WRONLY | os.O_NOCTTY), "wb") as screen:
                started = _spawn_with_lifeline(spec, screen.fileno())
        except BaseException:
            window.pane.cmd("kill-pane")
            raise
        window.pane.cmd("send-keys", f"{started.pid} {started.lifeline}", "Enter")
        return started.pid

    def _open(self, name: str, *script: str) -> "Window":
        from launch.backends.tmux_session import Session

        session = Session(self.settings.session, self.launch_id)
        # tmux attach lands on the selected window, so a restarted monitor takes that place again.
        return session.open_window(name, "\n".join([_CLOSE_ON_EXIT, *script]), is_selected=name == "monitor")


def _spawn_with_lifeline(spec: ProcessSpec, screen: int | None = None) -> Forked:
    unused, lifeline = os.pipe()
    try:
        return Forked(spawn(spec, new_session=True, screen=screen, keeps=[lifeline]), lifeline)
    finally:
        os.close(unused)
        os.close(lifeline)
