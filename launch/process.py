"""The entry point of each process of a run: python -m launch.process NAME RUN."""

import contextlib
import faulthandler
import gc
import importlib
import logging
import os
import signal
import socket
import sys
import traceback
from collections.abc import Iterator
from types import ModuleType

from launch.backends.plan import AGENT_PID
from launch.backends.signalling import OWNER, STACK_DUMP_SIGNAL, exit_when, find, is_alive, kill_helpers
from worker.common.errors import EnvironmentFault, InputError, RunFailed
from worker.common.signals import REQUESTS_TO_LEAVE, ignore_requests_to_leave
from worker.run.folder import RunFolder
from worker.run.heartbeat import INTERVAL, Heartbeat
from worker.run.state import Ending, Fault
from worker.training.transport_choice import rpc_namespace

log = logging.getLogger(__name__)

_ROLES = {
    "monitor": "launch.supervision.monitor",
    "host": "launch.supervision.agent",
    "join": "launch.supervision.agent",
    "chief": "worker.roles.chief",
    "ps": "worker.roles.server",
    "w": "worker.roles.worker",
    "learner": "worker.roles.learner",
    "evaluator": "worker.roles.evaluator",
    "test": "worker.roles.tester",
    "tb": "launch.supervision.tensorboard",
    "track": "worker.roles.tracker",
}
_MAKE_CALLS = ("chief", "ps", "w", "learner", "evaluator")
_TIDY = ("w", "test", "learner")
"""They close their environments and save their own state as they leave."""
_LONGEST_ERROR = 4000
_LONGEST_INTERVAL = 5.0


def run(name: str, folder: RunFolder) -> int:
    agent = os.environ.pop(AGENT_PID, None)
    folder.refresh()
    if not folder.lock(name).acquire():
        log.error("Another %s is already running.", name)
        return 1
    if folder.is_over():
        return 0
    manifest = folder.read_run()
    settings = manifest.settings
    # Hundreds of workers would keep a shared file system busy.
    is_sparing = agent and name.startswith("w-")
    heartbeat = Heartbeat(folder, name, min(_LONGEST_INTERVAL, settings.hang_timeout / 4) if is_sparing else INTERVAL)
    heartbeat.publish()
    log.info("%s started as process %d on %s.", name, os.getpid(), socket.gethostname())
    try:
        with contextlib.suppress(OSError):  # A resumed run's directory may be gone.
            os.chdir(settings.directory)
        role = name.partition("-")[0]
        if role in _MAKE_CALLS:
            rpc_namespace(folder, manifest)  # Now, before the first thread.
        if agent:
            _exit_with(int(agent))
        if _ROLES[role].startswith("worker."):  # What its environments start can then be found after a SIGKILL.
            os.environ[OWNER] = f"{folder.identity(manifest.launch_id)}/{name}"
        with _leaving_tidily() if role in _TIDY else contextlib.nullcontext():
            _import_role(name).run(folder, name, heartbeat)
    except RunFailed as failure:
        log.error("%s", failure)
        source = _source(folder, name) if isinstance(failure, EnvironmentFault) else name
        folder.end(Ending("failed", f"{source}: {failure}"))
        return 1
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and not error.code:
            return 0
        text = str(error) if isinstance(error, InputError) else traceback.format_exc().strip()
        log.error("%s", text)
        if isinstance(error, EnvironmentFault):
            summary = f"{_source(folder, name)}: {error}"[:_LONGEST_ERROR]
            text = f"{''.join(traceback.format_exception(error.__cause__)) if error.__cause__ else ''}{summary}"
            with contextlib.suppress(OSError):
                folder.env_fault.write(Fault(summary))
        heartbeat.publish(error=text[-_LONGEST_ERROR:])
        return 1
    finally:
        with contextlib.suppress(SystemExit):
            heartbeat.publish(gone=True)
    return 0


def _exit_with(pid: int) -> None:
    watched = find(pid)
    exit_when(lambda: not (watched and is_alive(watched)))


@contextlib.contextmanager
def _leaving_tidily() -> Iterator[None]:
    """Also after SIGTERM, Ctrl-C in its window, or that window's closing. A second signal does not cut that short."""
    from worker.envs.batch import close_all

    def leave(*_: object) -> None:
        ignore_requests_to_leave()
        sys.exit()

    for number in REQUESTS_TO_LEAVE:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, leave)
    try:
        yield
    finally:
        ignore_requests_to_leave()
        close_all()


def _source(folder: RunFolder, name: str) -> str:
    return f"{name}, near global step {folder.progress.read().step:,}"


def _import_role(name: str) -> ModuleType:
    """Looking for garbage among torch's modules, which never are any, takes a sixth of their import."""
    gc.disable()
    role = importlib.import_module(_ROLES[name.partition("-")[0]])
    gc.freeze()
    gc.enable()
    return role


def start_logging() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.raiseExceptions = False  # A full disk must not turn a log line into a crash.


def main() -> None:
    faulthandler.enable()
    faulthandler.register(STACK_DUMP_SIGNAL)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    start_logging()
    name, path = sys.argv[1:]
    status = 1
    try:
        status = run(name, RunFolder(path))
    except Exception:
        log.exception("%s could not start or report.", name)
    finally:
        if name != "monitor":  # Its children are the run, which goes on without it.
            kill_helpers(os.getpid())
        # RPC's shutdown can hang once a peer is gone, and there is nothing left to flush.
        os._exit(status)


if __name__ == "__main__":
    main()
