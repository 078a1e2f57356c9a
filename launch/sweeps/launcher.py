"""python -m launch.sweeps.launcher SWEEP NUMBER ARGUMENTS: `launch ARGUMENTS`, under a lock.

A new run holds no lock for its first seconds. This one lets a stop, or the next scheduler, find it meanwhile.
"""

import sys

from launch.sweeps.folder import SweepFolder


def main() -> None:
    path, number = sys.argv[1:3]
    folder = SweepFolder(path)
    # A stop writes the ending and then looks for locks, so one of the two sees the other.
    if folder.launcher_lock(int(number)).acquire() and not folder.ending():
        from launch.cli import commands as cli

        del sys.argv[1:3]
        cli.main()


if __name__ == "__main__":
    main()
