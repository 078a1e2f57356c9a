"""The command line. It parses flags, calls the library, and prints the result."""

import gc


def main() -> None:
    """Modules are never garbage, and looking for some among them takes a tenth of a quick command's time."""
    gc.disable()
    from launch.backends.command_line import hide_secrets

    hide_secrets()
    from launch.cli import commands

    gc.freeze()
    gc.enable()
    commands.main()
