"""The shell scripts in a run folder."""

import os
import shlex
from pathlib import Path
from typing import Any

from launch.backends import slurm
from launch.backends.plan import PYTHON
from worker.common.files import write_atomically
from worker.config.flags import long_flag
from worker.run.folder import Run, RunFolder
from worker.config.settings import FLAGS, Settings, show_value

_LAUNCH = (*PYTHON, "-m", "launch")


def as_arguments(values: dict[str, Any]) -> list[str]:
    arguments = []
    for name, value in values.items():
        if isinstance(value, bool):
            arguments.append(long_flag(name if value else f"no_{name}"))
        else:
            for item in value if FLAGS[name].repeated else [value]:
                arguments += [FLAGS[name].short or long_flag(name), show_value(item)]
    return arguments


def write_cmd_script(folder: RunFolder, settings: Settings, given: dict[str, Any]) -> None:
    """A preset is spelled out, since its file may change."""
    command = shlex.join([*_LAUNCH, *as_arguments(given | {"log": str(folder.path)})])
    comment = "Repeats the launch. Further flags are passed on, such as -l OTHER or --overwrite."
    _write(folder.cmd_script, comment, f'(cd {shlex.quote(settings.directory)} && {command} "$@")')


def write_kill_script(folder: RunFolder, run: Run) -> None:
    command = shlex.join([*_LAUNCH, "stop", str(folder.path), "--launch-id", run.launch_id])
    _write(folder.kill_script, "Saves and stops this run, and no other. Run it or source it.", command)


def write_job_script(folder: RunFolder, run: Run) -> None:
    write_atomically(folder.job_script, os.fsencode(slurm.batch_script(run, folder)))


def _write(path: Path, comment: str, command: str) -> None:
    write_atomically(path, os.fsencode(f"#!/bin/sh\n# {comment}\n{command}\n"))
    path.chmod(path.stat().st_mode | 0o100)
