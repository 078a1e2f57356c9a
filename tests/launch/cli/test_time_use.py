"""`launch status` says where the time goes."""

import pytest

from launch.runs.configure import new_settings
from launch.state.time_use import TimeUse
from worker.run.folder import RunFolder
from worker.run.state import TimeSpent

SIMULATING, LEARNING = {"environment": 0.8, "acting": 0.1, "learning": 0.1}, {"environment": 0.2, "learning": 0.8}


def spent(shares, awake=1.0, stepping="in turn", cores=2, idle=0.0):
    return TimeSpent(shares, awake, stepping, cores, idle)


@pytest.mark.parametrize(
    ("flags", "workers", "expected"),
    [
        ({}, [spent(SIMULATING)], None),
        ({}, [spent(SIMULATING, cores=8, idle=3.9)], "-w 6"),
        ({}, [spent(SIMULATING, 0.2)], "--env-processes --no-lockstep"),
        ({}, [spent(SIMULATING, 0.2, "in processes")], "--no-lockstep"),
        ({"lockstep": False}, [spent(SIMULATING, 0.2, "in processes", idle=1)], "--num-envs 16"),
        ({"lockstep": False}, [spent(SIMULATING, 0.2, "in processes")], None),
        ({"num_envs": 1}, [spent(SIMULATING, 0.2, idle=1)], "-w 4"),
        ({}, [spent({"acting": 0.7, "learning": 0.3})], "--num-envs 32"),
        ({"alg": "VPN", "branch": (2, 2)}, [spent({"acting": 0.7, "learning": 0.3})], "--branch 2"),
        ({}, [spent(LEARNING), spent({"environment": 0.2, "round": 0.8})], "--update-epochs 5"),
        ({}, [spent({"environment": 0.4, "round": 0.6})], "--no-lockstep"),
        ({}, [spent({"acting": 0.4, "round": 0.6})], "--rollout-steps 4096"),
        ({"alg": "DQN", "replay_ratio": 1.0}, [spent(LEARNING)], "--replay-ratio 0.5"),
        ({"alg": "IMPALA", "batch_size": 256}, [spent({"acting": 0.3, "learner": 0.7})], "--batch-size 512"),
        ({"alg": "A3C"}, [spent({"learning": 0.3, "servers": 0.7})], "-ps 0"),
        ({"alg": "A3C", "num_workers": 9}, [spent({"learning": 0.3, "cores": 0.7})], "-w 2"),
    ],
)
def test_the_advice_is_for_the_largest_share(flags, workers, expected):
    settings = new_settings({"env_id": "CartPole-v1", "num_workers": 2, "num_envs": 8} | flags)
    assert TimeUse(settings, workers).advice.flags == expected


def test_a_run_shows_that_its_simulator_waits(launcher):
    launcher.bring_user_code()
    task = "-e levels:Levels --env-arg pause=0.02 --no-check-env --eval-num 1 --eval-max-steps 1"
    launcher.start(
        *task.split(), "-a", "PPO", "--rollout-steps", 32, "--batch-size", 32, "--num-envs", 2, "-ms", 64, "--wait"
    )
    status = launcher.status_by_command()
    assert list(shares := status["time_shares"]) == ["simulator", "acting", "learning", "waiting"]
    assert sum(shares.values()) == pytest.approx(1, abs=0.02) and max(shares, key=shares.get) == "simulator"
    assert status["speed_advice"] is status["speed_flags"] is None, "the run was too short to need any"
    RunFolder(launcher.run).progress.update(seconds=600.0)
    screen = launcher("status", launcher.run)
    assert f"time: simulator {shares['simulator']:.0%}" in screen and "Try --env-processes --no-lockstep" in screen
