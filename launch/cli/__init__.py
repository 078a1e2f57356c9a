"""The command line. It parses flags, calls the library, and prints the result."""

from launch.cli.commands import main

__all__ = ["main"]
