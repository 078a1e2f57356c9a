"""Driving the installed `launch` command from a script."""

import contextlib
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from launch.state.status import Status, read_status
from worker.run.folder import RunFolder

LAUNCH = (sys.executable, "-P", "-m", "launch")

Row = dict[str, Any]


def launch(*arguments: object) -> str:
    result = subprocess.run([*LAUNCH, *map(str, arguments)], capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"launch {shlex.join(map(str, arguments))} failed:\n{result.stderr}")
    return result.stdout


@contextlib.contextmanager
def temporary_folder() -> Iterator[RunFolder]:
    """Stops whatever runs in it at the end."""
    with tempfile.TemporaryDirectory(prefix="launch-script-") as directory:
        folder = RunFolder(Path(directory, "run"))
        try:
            yield folder
        finally:
            if folder.run_json.exists():
                launch("stop", folder.path)


def wait_for(folder: RunFolder, condition: Callable[[Status], object], seconds: float = 600) -> Status:
    deadline = time.monotonic() + seconds
    while not condition(status := read_status(folder)):
        if time.monotonic() > deadline or not status.is_live:
            raise RuntimeError(f"gave up waiting for a run that is {status.state}: {status.reason}")
        time.sleep(0.2)
    return status


def processes(folder: RunFolder) -> dict[str, psutil.Process]:
    return {name: psutil.Process(pid) for name, pid in folder.live_processes().items()}


def family(folder: RunFolder) -> set[psutil.Process]:
    """Also the fork server, and whatever else the run's processes have started."""
    return {each for process in processes(folder).values() for each in (process, *process.children(recursive=True))}


def pss(folder: RunFolder) -> int:
    total = 0
    for process in family(folder):
        with contextlib.suppress(psutil.NoSuchProcess):  # Such as a call of tmux.
            total += process.memory_full_info().pss
    return total


def curves(folder: RunFolder) -> EventAccumulator:
    return EventAccumulator(str(folder.train_events), size_guidance={"scalars": 0}).Reload()
