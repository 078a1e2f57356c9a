"""A supervisor's side of its fork server, which is launch/commands/fork_server.py."""

import json
import logging
import os
import select
import socket
import subprocess
import time
from typing import Any, NamedTuple

from launch.backends.plan import ProcessSpec, pinned_python, plan
from worker.run.folder import RunFolder
from worker.settings import Settings

log = logging.getLogger(__name__)

LARGEST_MESSAGE = 2**18
_SECONDS_TO_IMPORT, _SECONDS_TO_FORK = 120.0, 10.0
_MOST_FALSE_STARTS = 3


class Forked(NamedTuple):
    pid: int
    lifeline: int
    """Its descriptor of a pipe that it never writes to. Reading that through /proc returns as it ends."""


class ForkServer:
    """It only saves time. While there is none, processes are started from scratch."""

    def __init__(self, folder: RunFolder, settings: Settings) -> None:
        self.exits: dict[int, int] = {}
        """The status of each child that has ended, by process id. A signal's is below 0."""
        self._command = [*pinned_python(folder.code), "-m", "launch.commands.fork_server", str(folder.path)]
        self._environment = os.environ | plan(settings, folder, ["chief"])[0].environment
        self._process: subprocess.Popen[bytes] | None = None
        self._socket: socket.socket
        self._is_ready, self._false_starts = False, 0
        self._expected_until = time.monotonic() + _SECONDS_TO_IMPORT
        self._start()

    @property
    def is_worth_waiting_for(self) -> bool:
        """Only the first is. After its death, a start from scratch is as quick as a new one."""
        return bool(self._process) and not self._is_ready and time.monotonic() < self._expected_until

    def fork(self, spec: ProcessSpec, new_session: bool) -> Forked | None:
        self.listen(0)
        if not self._is_ready:
            return None
        request = {"argv": spec.argv, "environment": spec.environment, "log": str(spec.log), "new_session": new_session}
        try:
            self._socket.send(json.dumps(request).encode())
            while "started" not in (answer := self._receive()):
                pass
        except OSError:
            self._replace()
            return None
        return Forked(answer["started"], answer["lifeline"])

    def listen(self, seconds: float) -> None:
        """A pause that news cuts short: of a child's end, or that it can fork."""
        if not self._process:
            time.sleep(seconds)
        while self._process and select.select([self._socket], [], [], seconds)[0]:
            seconds = 0
            try:
                self._receive()
            except OSError:
                self._replace()

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._socket.close()
        self._process, self._is_ready = None, False

    def _start(self) -> None:
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.settimeout(_SECONDS_TO_FORK)
        with theirs:
            # In the monitor's window, the standard output is the dashboard.
            self._process = subprocess.Popen(
                self._command, stdin=theirs.fileno(), stdout=2, env=self._environment, process_group=0
            )

    def _receive(self) -> dict[str, Any]:
        if not (data := self._socket.recv(LARGEST_MESSAGE)):
            raise ConnectionError
        message = json.loads(data)
        self._is_ready = True
        if "exited" in message:
            self.exits[message["exited"]] = message["status"]
        return message

    def _replace(self) -> None:
        self._false_starts = 0 if self._is_ready else self._false_starts + 1
        self._expected_until = 0.0
        self.close()
        if self._false_starts < _MOST_FALSE_STARTS:
            log.warning("The fork server is gone, and is restarted.")
            self._start()
        else:
            log.warning("The fork server does not start, so each process imports torch for itself.")
