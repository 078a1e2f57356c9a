"""The shell scripts in a run folder. Each aims at the folder that it is in, also after a move or a copy."""

import os
import shlex
from pathlib import Path
from typing import Any

from launch.backends.plan import PYTHON
from worker.common.files import write_atomically
from worker.common.secret_names import holds_a_secret
from worker.config.flags import as_arguments
from worker.run.folder import RunFolder
from worker.run.manifest import Manifest
from worker.settings import Settings

_LAUNCH = shlex.join([*PYTHON, "-m", "launch"])
_REPEAT = shlex.join([*PYTHON, "-m", "launch.commands.repeat"])


def write_cmd_script(folder: RunFolder, settings: Settings, given: dict[str, Any]) -> None:
    """A preset is spelled out, since its file may change."""
    comment = "Repeats the launch. Further flags are passed on, such as -l OTHER or --overwrite."
    enter = f'cd {shlex.quote(settings.directory)} || echo "Starting in the current folder instead." >&2'
    _write(folder.cmd_script, comment, f"{enter}\n{_command_for(given)}")


def was_started_with(folder: RunFolder, given: dict[str, Any]) -> bool:
    return folder.cmd_script.exists() and os.fsencode(_command_for(given)) in folder.cmd_script.read_bytes()


def _command_for(given: dict[str, Any]) -> str:
    flags = as_arguments({name: value for name, value in given.items() if name != "log"})
    command = f"{_LAUNCH} {shlex.join(flags)}"
    if holds_a_secret(flags):
        command = f"LAUNCH_FLAGS={shlex.quote(shlex.join(flags))} {_REPEAT}"
    return f'{command} -l "$run" "$@"'


def aim_cmd_script(folder: RunFolder, old_path: str) -> None:
    """That of the first release names its folder outright."""
    old, new = (os.fsencode(f" -l {shlex.quote(path)} ") for path in (old_path, str(folder.path)))
    if old != new and folder.cmd_script.exists():
        _write_executable(folder.cmd_script, folder.cmd_script.read_bytes().replace(old, new))


def write_kill_script(folder: RunFolder, run: Manifest) -> None:
    comment = "Saves and stops this run, and no other. Run it or source it."
    _write(folder.kill_script, comment, f'{_LAUNCH} stop "$run" --launch-id {run.launch_id}')


def _write(path: Path, comment: str, command: str) -> None:
    lines = [
        "#!/bin/sh",
        f"# {comment}",
        "(",
        "script=${BASH_SOURCE:-$0}",
        'run=$(dirname -- "$(readlink -m -- "$script")")',
        "# The script may have been taken out of its run, and some shells do not tell a sourced one where it is.",
        f'[ "${{script##*/}}" = {path.name} ] && [ -e "$run/run.json" ] || run={shlex.quote(str(path.parent))}',
        command,
        ")",
    ]
    _write_executable(path, os.fsencode("\n".join([*lines, ""])))


def _write_executable(path: Path, script: bytes) -> None:
    write_atomically(path, script)
    path.chmod(path.stat().st_mode | 0o100)
