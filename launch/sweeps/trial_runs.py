"""Starting and stopping the runs of a sweep's trials."""

import signal
from typing import Any

import psutil

from launch.backends.modes import BACKENDS
from launch.backends.plan import ProcessSpec, pinned_python
from launch.backends.signalling import find, kill_after_grace, send
from launch.backends.spawn import spawn
from launch.supervision.shutdown import shut_down
from launch.sweeps.definition import SweepDefinition
from launch.sweeps.folder import SweepFolder, TrialLaunch, trial_name
from launch.sweeps.population import limits_of
from launch.sweeps.trials import Trial
from worker.config.flags import FLAGS
from worker.run.state import Ending
from worker.settings import Settings

SECONDS_TO_LEAVE = 30
_STOPPED = Ending("stopped", "the sweep was stopped")


def launch_for(
    folder: SweepFolder, sweep: SweepDefinition, trial: Trial, gpu: int | None, parent: Trial | None = None
) -> TrialLaunch:
    """A trial that has begun is resumed."""
    place: dict[str, Any] = {"mode": BACKENDS[sweep.place.get("mode", Settings.mode)].trial_mode}
    place |= {} if gpu is None else {"gpu": (gpu,)}
    if trial.state != "waiting":
        return TrialLaunch({"gpu": ()} | place, is_resume=True)
    given, log = sweep.given_for(trial.values), str(folder.run(trial.number).path)
    given |= limits_of(sweep, trial, parent) if sweep.search.pbt else {}
    if parent:
        changeable = {name: value for name, value in given.items() if not FLAGS[name].fixed}
        return TrialLaunch(changeable | {"gpu": ()} | place, parent=parent.number)
    return TrialLaunch(given | {"tensorboard": given.get("tensorboard", False)} | place | {"log": log})


def start_launcher(folder: SweepFolder, number: int, request: TrialLaunch) -> psutil.Process:
    folder.trial_launch(number).write(request)
    log = folder.launcher_log(number)
    log.write_bytes(b"")
    argv = (*pinned_python(folder.code), "-m", "launch.sweeps.launcher", str(folder.path), str(number))
    # Otherwise CUDA numbers the GPUs by speed, unlike nvidia-smi.
    spec = ProcessSpec(trial_name(number), argv, {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, log)
    return psutil.Process(spawn(spec, new_session=False))


def stop_trials(folder: SweepFolder) -> None:
    """Returns when none has a process left. The sweep's ending must be written first."""
    busy = list(filter(folder.is_busy, folder.trial_numbers()))
    holders = (folder.launcher_lock(number).holder() for number in busy)
    launchers = [process for pid in holders if (process := find(pid))]
    for run in map(folder.run, busy):
        if run.live_processes() and not run.is_over():  # Told at once, they all save at the same time.
            run.end(_STOPPED)
    for launcher in launchers:
        send(launcher, signal.SIGTERM, signal.SIGCONT)
    kill_after_grace(launchers, SECONDS_TO_LEAVE)
    for run in map(folder.run, busy):
        if run.live_processes():
            shut_down(run, _STOPPED)
