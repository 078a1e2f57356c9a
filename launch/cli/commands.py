"""The command line. Each command imports what it needs when it runs, so that all of them start quickly."""

import logging
import sys

from launch.cli import launch_commands, result_commands  # noqa: F401  (they declare the commands)
from launch.cli.options import run_command
from launch.views.terminal import err
from worker.common.errors import InputError, RunFailed


def main() -> None:
    notices = logging.getLogger("launch")
    notices.setLevel(logging.INFO)
    notices.addHandler(handler := logging.StreamHandler())
    try:
        run_command(sys.argv[1:])
    except (InputError, RunFailed, OSError) as error:
        err.print(f"Error: {error}", style="red")
        sys.exit(1 if isinstance(error, RunFailed) else 2)
    finally:
        notices.removeHandler(handler)
