"""The ways to start a planned process. Each makes it lead a process group of its own."""

import os
from typing import Protocol

from launch.backends.plan import ProcessSpec
from launch.backends.tmux import TmuxBackend
from worker.run.folder import Run


class Backend(Protocol):
    def start(self, spec: ProcessSpec) -> int:
        """Returns the process id."""


class SpawnBackend:
    """Background children: in a session of their own for nohup, or else in the caller's."""

    def __init__(self, new_session: bool) -> None:
        self._new_session = new_session

    def start(self, spec: ProcessSpec) -> int:
        streams = [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 1, str(spec.log), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ]
        command = spec.argv[0], spec.argv, os.environ | spec.environment
        if self._new_session:
            return os.posix_spawnp(*command, file_actions=streams, setsid=True)
        return os.posix_spawnp(*command, file_actions=streams, setpgroup=0)


def backend_for(run: Run) -> Backend:
    if run.settings.mode == "tmux":
        return TmuxBackend(run)
    return SpawnBackend(new_session=run.settings.mode == "nohup")
