"""What cmd.sh runs if its flags hold a secret: LAUNCH_FLAGS='FLAGS' python -m launch.commands.repeat MORE_FLAGS

Unlike a command line, the environment is hidden from other users.
"""

import os
import shlex
import sys

from launch import cli

if __name__ == "__main__":
    sys.argv[1:1] = shlex.split(os.environ.pop("LAUNCH_FLAGS"))
    cli.main()
