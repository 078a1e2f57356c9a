"""Reaching another host through the user's own ssh."""

import os
import re

_OPTIONS = ("BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=15", "ControlMaster=no")
_OF_ONE_HOST = re.compile(
    r"(SSH|XDG|DBUS|TMUX|SLURM|KRB5).*|DISPLAY|XAUTHORITY|HOST(NAME)?|HOME|USER|LOGNAME|MAIL|SHELL|TERM|TMPDIR"
    r"|(OLD)?PWD|SHLVL|_|(BASH|SHELL)OPTS|E?UID|PPID|CUDA_VISIBLE_DEVICES"
)


def shell_on(host: str) -> list[str]:
    return ["ssh", "-T", *(f"-o{option}" for option in _OPTIONS), "--", host, "/bin/sh"]


def portable_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _OF_ONE_HOST.fullmatch(name)}


def refusal(host: str, status: int, said: str) -> str | None:
    return f"{host} cannot be reached without a prompt: {said}" if status == 255 else None
