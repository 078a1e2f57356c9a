"""Sweeps and trials for the tests of sweeps. Nothing is trained."""

import os
from dataclasses import replace

import psutil
import pytest
from harness import wait_for

from launch.backends.signalling import is_alive
from launch.runs.listener import Listener
from launch.sweeps import checks, trial_runs
from launch.sweeps.flags import Limits, Search
from launch.sweeps.folder import SweepFolder
from launch.sweeps.machine import GB, FreeResources, ResourceMonitor
from launch.sweeps.study import Study
from launch.sweeps.trials import Trial
from worker.run.scores import Score


def new_sweep(*grid, typed=None, limits=None, listener=None, **search):
    return checks.new_sweep(
        "cartpole", typed or {}, Search(grid=grid, **search), limits or Limits(), listener or Listener()
    )


def stored(path, sweep, trials=()):
    folder = SweepFolder(path)
    folder.state.mkdir(parents=True)
    sweep.write(folder)
    Study.prepare(folder)
    study = Study(folder, sweep)
    for trial in trials:
        study.add(trial)
        study.settle(trial)
    return folder


def trial(number, values, rewards, state="running", stderr=0.0, **facts):
    """Evaluated every 100 steps, which take a second."""
    scores = [Score(epoch, reward, stderr, 10, 100 * epoch, epoch) for epoch, reward in enumerate(rewards)]
    return Trial(number, dict(pair.split("=", 1) for pair in values.split()), state, scores=scores, **facts)


class SleepingLaunchers:
    """Stand in for the processes that start trials. Each has noted a refusal, and lives until it is killed."""

    def __init__(self):
        self.processes, self.requests = [], []

    def start(self, folder, number, request):
        folder.trial_launch(number).write(replace(request, refusal="out of luck"))
        self.requests.append(request)
        self.processes.append(psutil.Process(os.posix_spawnp("sleep", ["sleep", "600"], os.environ)))
        return self.processes[-1]

    def kill(self, index):
        self.processes[index].kill()
        wait_for(lambda: not is_alive(self.processes[index]))


@pytest.fixture
def sleeping_launchers(monkeypatch):
    launchers = SleepingLaunchers()
    monkeypatch.setattr(trial_runs, "start_launcher", launchers.start)
    monkeypatch.setattr(ResourceMonitor, "read", lambda _: FreeResources(64, 64, 1000 * GB))
    yield launchers
    for process in filter(is_alive, launchers.processes):
        process.kill()
        process.wait()
