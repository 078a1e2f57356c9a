"""The parts of benchmark.py that measure the launcher itself."""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
from runs import LAUNCH, Row, launch, processes, pss, temporary_folder, wait_for

from launch.runs.startup import start_monitor
from launch.state.status import read_status

LIGHT = "-e CartPole-v1 -a A3C --h-dim 16 -ms 0 --eval-num 1 --eval-freq 1e12 --no-tensorboard -m nohup"


def start(_: float) -> Iterator[Row]:
    """The README's command, three times, on a tmux server of its own."""
    for _trial in range(3):
        importing = timeit.timeit(partial(subprocess.run, [sys.executable, "-c", "import torch"]), number=1)
        with tempfile.TemporaryDirectory() as sockets, mock.patch.dict(os.environ, TMUX_TMPDIR=sockets, TMUX=""):
            row = _start_in_tmux()
        yield row | {"× import torch": row["s to the first update"] / importing}


def _start_in_tmux() -> Row:
    with temporary_folder() as folder:
        flags = ["-w", "16", "-ps", "4", "-a", "VPN", "--tb-port", "0", "-l", str(folder.path)]
        began = time.monotonic()
        with subprocess.Popen([*LAUNCH, *flags], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as launcher:
            while not folder.progress.read().updates and launcher.poll() is None:
                time.sleep(0.05)
            row = {"s to the first update": time.monotonic() - began, "PSS GB": pss(folder) / 1e9}
        wait_for(folder, lambda _: folder.progress.read().updates >= 16)
        return row | {"s to 16 updates": time.monotonic() - began, "PSS GB then": pss(folder) / 1e9}


def restart(_: float) -> Iterator[Row]:
    """From SIGKILL to the new worker's first update, five times. Each is the first failure of its worker."""
    seconds = []
    for _trial in range(5):
        with temporary_folder() as folder:
            launch(*LIGHT.split(), "-w", 1, "-ps", 1, "-l", folder.path)
            wait_for(folder, lambda status: status.scores)
            log = folder.log(folder.read_run().settings.session, "w-0")
            lines, began = log.read_text().count("Global step"), time.monotonic()
            os.kill(processes(folder)["w-0"].pid, signal.SIGKILL)
            while log.read_text().count("Global step") == lines:
                time.sleep(0.005)
            seconds.append(time.monotonic() - began)
    yield {"median s": statistics.median(seconds), "worst s": max(seconds)}


def commands(_: float) -> Iterator[Row]:
    """The median of five, in milliseconds."""
    with temporary_folder() as folder:
        launch(*LIGHT.split(), "-w", 1, "-ps", 0, "-ms", 100, "-l", folder.path, "--wait")
        typed = {"status": [folder.path], "--help": [], "--dry-run": [], "list": [folder.path.parent]}
        row: Row = {}
        for name in typed:
            row[name] = 1000 * statistics.median(timeit.repeat(partial(launch, name, *typed[name]), number=1))
        yield row


def many(seconds: float) -> Iterator[Row]:
    """Real workers, with a network so small that the calls are much of their work."""
    with temporary_folder() as folder:
        began = time.monotonic()
        launch(*LIGHT.split(), "-w", 64, "-ps", 4, "--num-envs", 1, "-n", 1, "--transport", "zmq", "-l", folder.path)
        row: Row = {"workers": 64, "start-up s": time.monotonic() - began}
        first = folder.progress.read()
        wait_for(folder, lambda status: status.seconds > first.seconds + seconds)
        last = folder.progress.read()
        row["updates/s"] = (last.updates - first.updates) / (last.seconds - first.seconds)
        yield row | {
            "restarts": sum(each.restarts for each in read_status(folder).processes),
            "PSS GB": pss(folder) / 1e9,
        }


def watching(seconds: float) -> Iterator[Row]:
    """A real monitor over 1,024 workers. They are stand-ins that hold their locks and beat, as idle ones would."""
    with temporary_folder() as folder:
        launch(*LIGHT.split(), "-w", 1, "-ps", 1, "-l", folder.path)
        for name in ("monitor", "w-0"):
            processes(folder)[name].kill()
        run = folder.read_run()
        folder.write_run(replace(run, settings=run.settings.changed(num_workers=1024)))
        subprocess.run([sys.executable, Path(__file__).with_name("idle_workers.py"), folder.path], check=True)
        start_monitor(folder, folder.read_run())
        wait_for(folder, lambda _: folder.supervision.read().of("w-1023").state == "running")
        monitor = processes(folder)["monitor"]
        monitor.cpu_percent()
        before, written = _bytes_of(monitor), time.monotonic()
        time.sleep(seconds)
        traffic = (_bytes_of(monitor) - before) / (time.monotonic() - written)
        row: Row = {"workers": 1024, "monitor % CPU": monitor.cpu_percent(), "monitor's MB/s": traffic / 1e6}
        yield row | {"status ms": 1000 * timeit.timeit(partial(launch, "status", folder.path), number=1)}


def _bytes_of(process: psutil.Process) -> int:
    counters = process.io_counters()
    return counters.read_chars + counters.write_chars


def journal(_: float) -> Iterator[Row]:
    """A scheduler on a grid of seeds whose trials fail as soon as they are started, ten in each tick."""
    from launch.runs.listener import Listener  # These need the sweep extra.
    from launch.sweeps import checks, flags, scheduler, status, study
    from launch.sweeps.folder import SweepFolder

    for count in (1000, 10_000):
        search = flags.Search(grid=(f"seed={','.join(map(str, range(count)))}",))
        limits = flags.Limits(max_parallel=10, trial_cpus=0, trial_memory=0, reserve_memory=0)
        with tempfile.TemporaryDirectory(prefix="launch-script-") as directory:
            folder, sweep = SweepFolder(directory), checks.new_sweep("cartpole", {}, search, limits, Listener())
            folder.state.mkdir()
            sweep.write(folder)
            study.Study.prepare(folder)
            with mock.patch("launch.sweeps.trial_runs.start_launcher", _refuse):
                began, busy = time.process_time(), scheduler.Scheduler(folder)
                while not busy.tick():
                    pass
            row: Row = {"trials": count, "scheduler ms/trial": 1000 * (time.process_time() - began) / count}
            row["journal bytes/trial"] = folder.study.stat().st_size / count
            began = time.monotonic()
            status.Observer(folder).status()
            yield row | {"s to read": time.monotonic() - began}


def _refuse(folder: Any, number: int, request: Any) -> None:
    folder.trial_launch(number).write(replace(request, refusal="it is a stand-in"))
