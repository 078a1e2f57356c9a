"""Starting and stopping the runs of a sweep's trials."""

import signal
from typing import Any

import psutil

from launch.backends.plan import PYTHON, ProcessSpec
from launch.backends.signalling import find, is_alive, send, wait_until
from launch.backends.spawn import SpawnBackend
from launch.runs.scripts import as_arguments
from launch.supervision.shutdown import shut_down
from launch.sweeps.definition import Sweep
from launch.sweeps.folder import SweepFolder, trial_name
from launch.sweeps.trials import Trial
from worker.run.folder import Ending

_SECONDS_TO_LEAVE = 30
_STOPPED = Ending("stopped", "the sweep was stopped")


def arguments_for(folder: SweepFolder, sweep: Sweep, trial: Trial, gpu: int | None) -> list[str]:
    """Of `launch`. A trial that has begun is resumed."""
    run = folder.run(trial.number)
    place: dict[str, Any] = {"mode": "child" if sweep.place.get("mode") == "child" else "nohup"}
    place |= {} if gpu is None else {"gpu": (gpu,)}
    if trial.state != "waiting":
        return ["resume", str(run.path), *as_arguments({"gpu": ()} | place)]
    given = sweep.given_for(trial.values)
    return as_arguments(given | {"tensorboard": given.get("tensorboard", False)} | place | {"log": str(run.path)})


def start_launcher(folder: SweepFolder, number: int, arguments: list[str]) -> psutil.Process:
    log = folder.launcher_log(number)
    log.write_bytes(b"")
    argv = (*PYTHON, "-m", "launch.sweeps.launcher", str(folder.path), str(number), *arguments)
    # Otherwise CUDA numbers the GPUs by speed, unlike nvidia-smi.
    spec = ProcessSpec(trial_name(number), argv, {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, log)
    return psutil.Process(SpawnBackend(new_session=False).start(spec))


def stop_trials(folder: SweepFolder) -> None:
    """Returns when none has a process left. The sweep's ending must be written first."""
    busy = list(filter(folder.is_busy, folder.trial_numbers()))
    holders = (folder.launcher_lock(number).holder() for number in busy)
    launchers = [process for pid in holders if pid and pid > 0 and (process := find(pid))]
    for run in map(folder.run, busy):
        if run.live_processes() and not run.is_over():  # Told at once, they all save at the same time.
            run.end(_STOPPED)
    for launcher in launchers:
        send(launcher, signal.SIGTERM, signal.SIGCONT)
    for launcher in launchers:
        kill_after_grace(launcher)
    for run in map(folder.run, busy):
        if run.live_processes():
            shut_down(run, _STOPPED)


def kill_after_grace(process: psutil.Process) -> None:
    if not wait_until(lambda: not is_alive(process), _SECONDS_TO_LEAVE):
        send(process, signal.SIGKILL)
        wait_until(lambda: not is_alive(process), _SECONDS_TO_LEAVE)
