"""The warm parent of a host's processes: python -m launch.commands.fork_server RUN.

It imports torch once, and forks a process for each request on its standard input, a socket. It starts no thread and
no CUDA, and imports none of the user's code, so each child is as fresh as one that was typed by hand.
"""

import contextlib
import gc
import importlib
import json
import os
import signal
import socket
import sys
from typing import Any, NoReturn

import psutil

from launch import process
from launch.backends.command_line import show_as
from launch.backends.forking import LARGEST_MESSAGE
from worker.algorithms.catalogue import spec_of
from worker.common import allocator
from worker.run.folder import RunFolder
from worker.training.core_queue import open_queues

_ROLES = ("chief", "server", "worker", "learner", "tester")


def serve(folder: RunFolder, supervisor: socket.socket) -> None:
    """Until the supervisor is gone."""

    def say(**message: Any) -> None:
        supervisor.send(json.dumps(message).encode())

    def report_exits(*_: object) -> None:
        with contextlib.suppress(OSError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                say(exited=ended[0], status=os.waitstatus_to_exitcode(ended[1]))

    _warm_up(folder)
    open_queues()
    signal.signal(signal.SIGCHLD, report_exits)
    with contextlib.suppress(ConnectionError):
        say(ready=True)
        while request := supervisor.recv(LARGEST_MESSAGE):
            unused, lifeline = os.pipe()
            os.close(unused)
            if not (pid := os.fork()):
                _become(supervisor, **json.loads(request))
            os.close(lifeline)
            say(started=pid, lifeline=lifeline)


def _warm_up(folder: RunFolder) -> None:
    gc.disable()
    for role in _ROLES:
        importlib.import_module(f"worker.roles.{role}")
    run = folder.read_run()
    if built_in := spec_of(run.settings).path:
        importlib.import_module(built_in.partition(":")[0])
    importlib.import_module("worker.envs.families").families()
    if run.spans_hosts or run.settings.transport == "zmq":
        importlib.import_module("ps.zeromq")
    gc.freeze()  # A collection would write to every object, and so copy the pages that the children share.
    if psutil.Process().num_threads() > 1:
        sys.exit("Importing torch has started a thread here, so each process will import it for itself.")


def _become(
    supervisor: socket.socket, argv: list[str], environment: dict[str, str], log: str, new_session: bool
) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.setsid() if new_session else os.setpgid(0, 0)
        if argv[0] == "nohup":
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            del argv[0]
        supervisor.detach()
        _redirect(os.devnull, os.O_RDONLY, 0)
        _redirect(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 1, 2)
        os.environ.update(environment)
        allocator.obey(environment)
        show_as(argv)
        sys.argv = [str(process.__file__), *argv[-2:]]
        gc.enable()
        process.main()
    finally:
        os._exit(1)


def _redirect(path: str, flags: int, *streams: int) -> None:
    file = os.open(path, flags, 0o666)
    for stream in streams:
        os.dup2(file, stream)
    os.close(file)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    serve(RunFolder(sys.argv[1]), socket.socket(fileno=0))
    os._exit(0)
