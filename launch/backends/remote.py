"""Running a command on another host, through a back end's shell there."""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from typing import IO

from launch.backends.base import Backend


def script_for(argv: Sequence[str], backend: Backend, environment: Mapping[str, str]) -> str:
    """Runs `argv` in the caller's environment."""
    exports = [
        f"export {name}={shlex.quote(value)}"
        for name, value in {**backend.forwarded_environment(), **environment}.items()
        if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
    ]
    directory = shlex.quote(backend.settings.directory)
    return "\n".join([*exports, f"cd {directory} 2>/dev/null", f"exec {shlex.join(argv)}", ""])


def start_on(host: str, backend: Backend, script: str, output: IO[bytes]) -> subprocess.Popen[bytes]:
    """The script goes to the client's standard input, where no login shell parses it and `ps` does not show it.

    The client gets a session of its own, out of reach of the terminal's signals.
    """
    command, environment = backend.shell_on(host), backend.client_environment()
    with os.fdopen(os.memfd_create("script"), "w+b") as stdin:
        stdin.write(os.fsencode(script))
        stdin.seek(0)
        return subprocess.Popen(
            command, stdin=stdin, stdout=output, stderr=output, env=environment, start_new_session=True
        )
