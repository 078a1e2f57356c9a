"""One tmux window per process."""

import itertools
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from launch.backends.base import Backend, NameTaken
from launch.backends.forking import Forked
from launch.backends.plan import ProcessSpec
from worker.common.errors import InputError
from worker.config.settings import Settings

_OWNER_OPTION = "@launch-id"
_SET_BY_TMUX = ("TERM", "TMUX", "TMUX_PANE")
_WINDOW_SET_UP = ('rm -- "$0"', 'tmux set-option -w -t "$TMUX_PANE" remain-on-exit off')


def _tmux(*command: str) -> tuple[list[str], list[str]]:
    """The lines of its output, and of its errors."""
    result = subprocess.run(["tmux", *command], capture_output=True, text=True, errors="replace")
    return [] if result.returncode else result.stdout.splitlines(), result.stderr.splitlines()


def _sessions() -> list[tuple[str, str, str]]:
    """The id, owning launch and name of each. There are none when no server runs."""
    lines, _ = _tmux("list-sessions", "-F", f"#{{session_id}}:#{{{_OWNER_OPTION}}}:#{{session_name}}")
    return [(id_, owner, name) for id_, owner, name in (line.split(":", 2) for line in lines)]


class Tmux(Backend):
    """Never kills a session: a window closes with its process, and the session with its last window."""

    whereabouts = "one window each in the tmux session {session}"
    fallback = "nohup"
    detaches = True

    def is_installed(self) -> bool:
        return bool(shutil.which("tmux"))

    def with_free_names(self, given: Mapping[str, Any]) -> Settings:
        wanted, taken = self.settings.session, {name for _, _, name in _sessions()}
        if wanted in taken and "session" in given:
            raise InputError(f"--session: tmux already has a session named {wanted}")
        candidates = itertools.chain([wanted], (f"{wanted[:58]}-{number}" for number in itertools.count(2)))
        return self.settings.changed(session=next(name for name in candidates if name not in taken))

    def watch_command(self) -> str:
        return f"tmux attach -t {self.settings.session}"

    def start(self, spec: ProcessSpec) -> int:
        return self._open(spec.name, _window_script(spec, self.settings.directory))

    def show_forked(self, spec: ProcessSpec, forked: Forked) -> None:
        """A window that closes with the process, and passes on its own closing and Ctrl-C."""
        log = shlex.quote(str(spec.log))
        traps = [f"trap 'kill -{name} {forked.pid}' {name}" for name in ("HUP", "INT")]
        follow = [
            f": >>{log}",
            f"tail -n 100 -f -s 5 --pid=$$ {log} &",
            f"read _ </proc/{forked.pid}/fd/{forked.lifeline}",
        ]
        self._open(spec.name, "\n".join([*_WINDOW_SET_UP, *traps, *follow, ""]))

    def show_log(self, name: str, log: Path) -> int:
        """A window for a process that runs elsewhere. It closes when the caller ends."""
        path = shlex.quote(str(log))
        # Following by name reopens the file, and so gets past the size that NFS has cached.
        follow = f"exec tail -F --max-unchanged-stats=1 --pid={os.getpid()} {path}"
        return self._open(name, "\n".join([*_WINDOW_SET_UP, f": >>{path}", follow, ""]))

    def _open(self, name: str, text: str) -> int:
        # A private script carries the command and the caller's environment. As tmux arguments they
        # would meet its length limit and its own quoting, and mix with the server's stale environment.
        # It is kept in memory, so that a full disk does not prevent a restart.
        with tempfile.NamedTemporaryFile(prefix="launch-", suffix=".sh", dir="/dev/shm", delete=False) as script:
            script.write(os.fsencode(text))
        session, window = self.settings.session, ["-P", "-F", "#{pane_pid}", "-n", name, "/bin/sh", script.name]
        own = [id_ for id_, owner, _ in _sessions() if owner == self.launch_id]
        if own:
            # tmux attach lands on the current window, so a restarted monitor takes that place again.
            in_background = [] if name == "monitor" else ["-d"]
            command = ["new-window", *in_background, "-t", f"{own[0]}:", *window]
        else:
            tag = ["set-option", "-t", f"={session}:", _OWNER_OPTION, self.launch_id]
            keep = ["set-option", "-t", f"={session}:", "destroy-unattached", "off"]
            command = ["new-session", "-d", "-s", session, *window, ";", *tag, ";", *keep]
        lines, errors = _tmux(*command)
        if not lines:
            Path(script.name).unlink(missing_ok=True)
            message = f"tmux: {' '.join(errors)}"
            raise NameTaken(message) if "duplicate session" in message else OSError(message)
        return int(lines[0])


def _window_script(spec: ProcessSpec, directory: str) -> str:
    """The process writes straight to its log, which the window follows. The monitor draws there itself."""
    log = shlex.quote(str(spec.log))
    inherited = [
        f"{name}={value}" for name, value in (os.environ | spec.environment).items() if name not in _SET_BY_TMUX
    ]
    from_tmux = " ".join(f'{name}="${name}"' for name in _SET_BY_TMUX)
    command = f"exec env -i {from_tmux} {shlex.join([*inherited, *spec.argv])}"
    lines = [*_WINDOW_SET_UP, f"cd {shlex.quote(directory)}"]
    if spec.name == "monitor":
        lines += [f"{command} 2>>{log}"]
    else:
        lines += [f": >>{log}", f"tail -f -s 5 --pid=$$ {log} &", f"{command} </dev/null >>{log} 2>&1"]
    return "\n".join(lines) + "\n"
