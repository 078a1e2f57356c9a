"""When a trial may start, and where."""

import os

import pytest
from sweep_parts import new_sweep, stored
from sweep_parts import sleeping_launchers as sleeping_launchers

from launch.runs.listener import Listener
from launch.sweeps.admission import Needs, Reservation, freest_gpu, needs_of, shortage
from launch.sweeps.flags import Limits
from launch.sweeps.machine import GB, FreeResources, free_gpu_memory
from launch.sweeps.scheduler import Scheduler
from worker.run.state import Ending
from worker.settings import Settings

NEEDS = Needs(cpus=1, memory=2 * GB, gpu_memory=3 * GB)
STARTING, TRAINING = Reservation(NEEDS, True, gpu=0), Reservation(NEEDS, False, 2 * GB, gpu=0)


@pytest.mark.parametrize(
    ("reservations", "resources", "limits", "waits_for"),
    [
        ([], FreeResources(1, 0, 0, {0: 0}), {}, None),
        ([TRAINING], FreeResources(2, 0.8, 3 * GB), {}, None),
        ([TRAINING], FreeResources(2, 0.8, 3 * GB), {"max_parallel": 1}, "--max-parallel"),
        ([TRAINING], FreeResources(2, 0.2, 3 * GB), {}, "CPU"),
        ([STARTING], FreeResources(2, 0.8, 9 * GB), {}, "CPU"),
        ([TRAINING] * 2, FreeResources(2, 2, 9 * GB), {}, "CPU"),
        ([TRAINING], FreeResources(4, 3, 3 * GB), {"reserve_cpus": 3}, "CPU"),
        ([TRAINING], FreeResources(4, 3, 3 * GB), {"reserve_memory": 1.5}, "memory"),
        ([STARTING], FreeResources(4, 3, 4.9 * GB), {}, "memory"),
        ([TRAINING], FreeResources(4, 3, 9 * GB, {0: 4 * GB}), {}, None),
        ([TRAINING], FreeResources(4, 3, 9 * GB, {0: 4 * GB}), {"reserve_gpu_memory": 2}, "GPU memory"),
        ([STARTING], FreeResources(4, 3, 9 * GB, {0: 6 * GB}), {}, "GPU memory"),
    ],
)
def test_a_trial_waits_for_room(reservations, resources, limits, waits_for):
    assert shortage(NEEDS, reservations, resources, Limits(**limits)) == waits_for


def test_needs_follow_the_settings_then_the_measured_peak_unless_given():
    settings = Settings(num_workers=2, num_ps=1)
    assert needs_of(settings, 0, Limits(), 0, 0) == Needs(2, 1.25 * GB, 3 * GB)
    assert needs_of(settings, 1, Limits(), 0, 0) == Needs(2, 1.5 * GB, 4 * GB)
    assert needs_of(settings, 0, Limits(), 4 * GB, 0).memory == 5.25 * GB
    assert needs_of(settings, 0, Limits(), 4 * GB, 7 * GB).memory == 7 * GB
    assert needs_of(settings, 0, Limits(trial_cpus=0, trial_memory=1, trial_gpu_memory=2), 0, 7 * GB) == Needs(
        0, GB, 2 * GB
    )
    assert freest_gpu([TRAINING], FreeResources(1, 1, 0, {0: GB, 1: GB})) == 1


def test_replay_memory_is_foreseen_and_a_flag_that_would_be_ignored_gets_one_warning():
    listener = Listener()
    sweep = new_sweep("buffer-size=1e4,1e5", "eps=0.1,0.2", typed={"alg": "ACER", "num_workers": 2}, listener=listener)
    assert sweep.replay_bytes == 2 * 100_000 * (16 + 4 * 2 + 9)  # An observation, two actions' odds, the outcome.
    assert listener.warnings == ["Warning: ACER ignores --eps."]


def test_trials_go_to_the_freest_gpu_and_a_failed_launch_frees_its_place(
    tmp_path, monkeypatch, command, sleeping_launchers
):
    smi = tmp_path / "nvidia-smi"
    smi.write_text("#!/bin/sh\necho '0, GPU-a1, 5000'; echo '1, GPU-b2, 9000'; echo '2, GPU-c3, 80000'\n")
    smi.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,GPU-a")
    assert free_gpu_memory() == {0: 80_000 * 2**20, 1: 5000 * 2**20}
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert "lists no GPU 3" in command("sweep", "--grid", "seed=1,2", "-gpu", "0,3", "-l", "other", expect=2)

    def gpus():
        return [request.given["gpu"][0] for request in sleeping_launchers.requests]

    folder = stored(tmp_path / "sweep", new_sweep("seed=1,2,3,4,5", typed={"gpu": (0, 1)}))
    scheduler = Scheduler(folder)
    scheduler.tick()
    scheduler.tick()
    assert (gpus(), folder.queue.read().waiting_for) == ([1, 1, 0], "GPU memory")
    sleeping_launchers.kill(2)
    scheduler.tick()
    assert gpus() == [1, 1, 0, 0]
    failed = scheduler.observer.trials()[2]
    assert (failed.state, failed.reason) == ("failed", "out of luck")

    folder.end(Ending("stopped", "asked to stop"))
    sleeping_launchers.kill(3)
    scheduler.tick()
    assert (scheduler.observer.trials()[3].state, len(gpus())) == ("waiting", 4)
