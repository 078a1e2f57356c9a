"""A launch's session on the user's tmux server, through libtmux."""

from typing import NamedTuple

import libtmux

from launch.backends.base import NameTaken
from launch.backends.plan import ONLOOKERS

_OWNER_OPTION = "@launch-id"
_FACTS_OF_A_WINDOW = "#{pane_id} #{pane_pid} #{pane_tty} #{default-terminal}"


class Window(NamedTuple):
    pane: libtmux.Pane
    pid: int
    """That of its shell."""
    tty: str
    terminal_type: str


def session_names() -> set[str]:
    """There are none when no server runs."""
    return set(libtmux.Server().cmd("list-sessions", "-F", "#{session_name}").stdout)


class Session:
    """It is known by its launch's id, since the user may rename it, and another session may then take the name."""

    def __init__(self, name: str, launch_id: str) -> None:
        self._server = libtmux.Server()
        self._name = name
        self._launch_id = launch_id

    def open_window(self, name: str, script: str, is_selected: bool = False) -> Window:
        """The first one makes the session. Every user can read the `script`, which becomes a command line."""
        # libtmux's new_window would ask the server several times for each window, and slow a run's start.
        window = ["-P", "-F", _FACTS_OF_A_WINDOW, "-n", name, "/bin/sh", "-c", script]
        if place := self._place_for(name):
            answer = self._server.cmd("new-window", *([] if is_selected else ["-d"]), *place, *window)
        else:
            set_option = [";", "set-option", "-t", f"={self._name}:"]
            options = [*set_option, _OWNER_OPTION, self._launch_id, *set_option, "destroy-unattached", "off"]
            answer = self._server.cmd("new-session", "-d", "-s", self._name, *window, *options)
        if answer.returncode or not answer.stdout:
            message = f"tmux: {' '.join(answer.stderr)}"
            raise NameTaken(message) if "duplicate session" in message else OSError(message)
        pane_id, pid, tty, terminal_type = answer.stdout[0].split(" ", 3)
        return Window(libtmux.Pane(server=self._server, pane_id=pane_id), int(pid), tty, terminal_type)

    def _place_for(self, name: str) -> list[str]:
        """The options of new-window, or none without a session. Onlookers start early, but their windows come last."""
        facts = f"#{{{_OWNER_OPTION}}}:#{{session_id}}:#{{window_index}}:#{{window_name}}"
        lines = self._server.cmd("list-windows", "-a", "-F", facts).stdout
        windows = [line.split(":", 3)[1:] for line in lines if line.startswith(f"{self._launch_id}:")]
        if not windows:
            return []
        session, indices = windows[0][0], [int(index) for _, index, _ in windows]
        others = [index for _, index, own in windows if own not in ONLOOKERS]
        has_gap = len(indices) <= max(indices) - min(indices)  # A restarted process takes its old place.
        return (
            ["-t", f"{session}:"]
            if has_gap or name in ONLOOKERS or not others
            else ["-a", "-t", f"{session}:{others[-1]}"]
        )
