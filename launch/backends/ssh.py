"""Running a shell script on another host, through the user's own ssh or srun."""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from typing import IO

from worker.config.settings import Settings

_SSH_OPTIONS = ("BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=15", "ControlMaster=no")
_SRUN_OPTIONS = ("--nodes=1", "--ntasks=1", "--overlap", "--cpu-bind=none", "--mpi=none", "--export=ALL")
# srun reads these as options, and would give our one task only a task's share of its node, or refuse it.
_SIZES_A_STEP = re.compile(r"(SLURM|SRUN)_((CPUS|NTASKS|TRES)_PER_.*|GPUS.*|GRES|EXACT)")
_OF_ONE_HOST = re.compile(
    r"(SSH|XDG|DBUS|TMUX|SLURM|KRB5).*|DISPLAY|XAUTHORITY|HOST(NAME)?|HOME|USER|LOGNAME|MAIL|SHELL|TERM|TMPDIR"
    r"|(OLD)?PWD|SHLVL|_|(BASH|SHELL)OPTS|E?UID|PPID"
)


def shell_on(host: str, settings: Settings) -> list[str]:
    """The script goes to its standard input, where no login shell parses it and `ps` does not show it."""
    if settings.mode == "slurm":
        # Left to itself, a step repeats the job's request: the GPUs of all nodes, or of one task, or none.
        gpus = f"gpu:{max(settings.gpu) + 1}" if settings.gpu else "none"
        return ["srun", *_SRUN_OPTIONS, f"--gres={gpus}", f"--nodelist={host}", "/bin/sh"]
    return ["ssh", "-T", *(f"-o{option}" for option in _SSH_OPTIONS), "--", host, "/bin/sh"]


def script_for(argv: Sequence[str], settings: Settings, environment: Mapping[str, str]) -> str:
    """Runs `argv` in the caller's environment. srun passes that on by itself."""
    inherited = {} if settings.mode == "slurm" else os.environ
    portable = {name: value for name, value in inherited.items() if not _OF_ONE_HOST.fullmatch(name)}
    exports = [
        f"export {name}={shlex.quote(value)}"
        for name, value in (portable | dict(environment)).items()
        if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
    ]
    return "\n".join([*exports, f"cd {shlex.quote(settings.directory)} 2>/dev/null", f"exec {shlex.join(argv)}", ""])


def start_on(host: str, settings: Settings, script: str, output: IO[bytes]) -> subprocess.Popen[bytes]:
    """The client gets a session of its own, out of reach of the terminal's signals."""
    environment = {name: value for name, value in os.environ.items() if not _SIZES_A_STEP.fullmatch(name)}
    with os.fdopen(os.memfd_create("script"), "w+b") as stdin:
        stdin.write(os.fsencode(script))
        stdin.seek(0)
        return subprocess.Popen(
            shell_on(host, settings), stdin=stdin, stdout=output, stderr=output, env=environment, start_new_session=True
        )
