"""Windows for the processes that agents run."""

import contextlib
import signal

import psutil

from launch.backends.modes import backend_for
from launch.backends.signalling import find, send
from worker.run.folder import RunFolder
from worker.run.manifest import Manifest

_MOST_WINDOWS = 256
_MOST_NEW_AT_ONCE = 16


class LogWindows:
    """Each follows a log in the shared folder, so it needs no connection and outlasts a lost one."""

    def __init__(self, folder: RunFolder, run: Manifest) -> None:
        self._folder = folder
        self._session = run.settings.session
        self._backend = backend_for(run.settings, run.launch_id)
        self._viewers: dict[str, psutil.Process | None] = {}

    def show(self, names: list[str]) -> None:
        for name in self._viewers.keys() - set(names):
            if viewer := self._viewers.pop(name):
                send(viewer, signal.SIGTERM)
        room = min(_MOST_NEW_AT_ONCE, _MOST_WINDOWS - len(self._viewers))
        for name in [name for name in names if name not in self._viewers][:room]:
            self._viewers[name] = None
            with contextlib.suppress(OSError):
                self._viewers[name] = find(self._backend.show_log(name, self._folder.log(self._session, name)))
