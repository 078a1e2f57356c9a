"""Starting a planned process as a background child."""

import os

from launch.backends.plan import ProcessSpec


def spawn(spec: ProcessSpec, new_session: bool) -> int:
    """It leads a process group of its own. The caller's thread may have blocked signals that it needs."""
    streams = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_OPEN, 1, str(spec.log), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666),
        (os.POSIX_SPAWN_DUP2, 1, 2),
    ]
    command = spec.argv[0], spec.argv, os.environ | spec.environment
    if new_session:
        return os.posix_spawnp(*command, file_actions=streams, setsigmask=(), setsid=True)
    return os.posix_spawnp(*command, file_actions=streams, setsigmask=(), setpgroup=0)
