"""The same command means the same thing, and the check says what is wrong with a task."""

import random
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from harness import USER_CODE

import launch
from launch.runs.configure import new_settings
from launch.runs.env_check import checked_configuration
from launch.runs.listener import Listener
from worker.common.errors import BrokenEnvironment, InputError
from worker.envs.actions import ActionLayout
from worker.envs.batch import EnvBatch
from worker.envs.conforming import conformer
from worker.evaluation.probe import BRIEF, THOROUGH, probe
from worker.run.folder import RunFolder
from worker.run.scores import read_scoreboard
from worker.settings import Settings
from worker.training.devices import seed_globals


def tried(task, effort=BRIEF, **arguments):
    texts = tuple(f"{key}={value!r}" for key, value in arguments.items())
    return probe(Settings(env_id=f"units:{task}", env_arg=texts, directory=str(USER_CODE)), True, effort)[0]


@pytest.mark.parametrize(
    ("env_id", "alg"),
    [
        ("maze", "VPN"),
        ("Taxi-v4", "PPO"),
        ("Pendulum-v1", "PPO"),
        ("mtsp", "REINFORCE"),
        ("openspiel:nim", "AlphaZero"),
    ],
)
def test_a_task_gets_the_algorithm_most_likely_to_learn_it(env_id, alg):
    assert new_settings({"env_id": env_id}).alg == alg


@pytest.mark.parametrize("env_id", ["Walker2d-v5", "Taxi-v4", "mpe2.simple_spread_v4"])
def test_settings_depend_neither_on_the_seed_nor_on_the_check(env_id):
    checked = checked_configuration({"env_id": env_id, "seed": 1}, Listener()).settings
    unchecked = checked_configuration({"env_id": env_id, "seed": 2, "check_env": False}, Listener()).settings
    assert unchecked.changed(seed=1, check_env=True) == checked


@pytest.mark.parametrize("alg", ["A3C", "Q"])
def test_a_learning_rate_changes_nothing_else(alg):
    flags = {"env_id": "CartPole-v1", "alg": alg}
    assert new_settings(flags | {"lr": 0.123}) == new_settings(flags).changed(lr=0.123)


def test_a_random_policy_scores_by_chance():
    assert tried("Cue", THOROUGH).random_return == pytest.approx(2.5, abs=0.5)


def test_the_global_generators_draw_different_bits():
    seed_globals(3)
    assert len({random.getrandbits(16), int(np.random.randint(2**16)), int(torch.randint(2**16, ()))}) == 3


def test_instances_in_processes_of_their_own_draw_different_numbers():
    settings = Settings(env_id="units:GlobalNoise", env_processes=True, directory=str(USER_CODE))
    envs = EnvBatch(settings, 3, 0)
    envs.close()
    assert len(np.unique(envs.observation[1], axis=0)) == 3


def test_only_an_environment_with_options_has_durations():
    arguments = ("info={'duration': 250, 'discounted_reward': 7}",)
    step = EnvBatch(Settings(env_id="units:Cue", env_arg=arguments, directory=str(USER_CODE)), 1, 0).step(np.array([0]))
    assert step.duration == 1 and step.reward in (0, 1)


def test_a_value_outside_a_discrete_space_is_refused():
    with pytest.raises(InputError, match=r"returned [45] in observation, which is outside its space Discrete\(4\)"):
        tried("Outside")
    for space, value in ((spaces.MultiDiscrete([2, 3], start=[0, 1]), [1, 0]), (spaces.MultiBinary(2), [0, 2])):
        with pytest.raises(BrokenEnvironment, match="outside its space"):
            conformer(space)(value)


def test_the_check_says_where_precision_is_lost():
    assert not tried("Cue", offset=1e6, dtype="float64").warnings
    assert "float32 loses any change below 64" in tried("Cue", offset=1e9).warnings[0]
    for dtype in ("float64", "int64"):
        with pytest.raises(InputError, match=r"varies by 1 around 1e\+09, which is beyond the precision of float32"):
            tried("Cue", offset=1e9, dtype=dtype)


@pytest.mark.parametrize(
    ("low", "high", "dtype", "is_bounded"),
    [
        (-1e6, 1e6, "float32", True),
        (0, 1e12, "float32", True),
        (0, 255, "uint8", True),
        (-1e10, 1e10, "float32", False),
        (0, 3e38, "float32", False),
        (-1e308, 1e308, "float64", False),
        (-65504, 65504, "float16", False),
        (0, 2**31 - 1, "int32", False),
    ],
)
def test_bounds_that_only_mean_no_limit_count_as_none(low, high, dtype, is_bounded):
    layout = ActionLayout(spaces.Box(low, high, (1,), dtype))
    assert layout.decode(np.ones((1, 1))) == (np.array(high, dtype) if is_bounded else 1)


def test_a_run_keeps_its_files_and_its_batch_statistics_wherever_it_is_opened(launcher, tmp_path_factory, monkeypatch):
    launcher.bring_user_code()
    (launcher.directory / "answers.txt").write_text("2 0 3 1")
    flags = "-e units:FromFile -a PPO -mo units:Regularised --rollout-steps 512 -lr 0.01 -g 0 -ms 3000 --wait"
    launcher.start(*flags.split())
    monkeypatch.chdir(elsewhere := tmp_path_factory.mktemp("elsewhere"))
    (elsewhere / "answers.txt").write_text("0 1 2 3")
    run = launch.open_run(launcher.run)
    assert run.curves("train/return")[-1]["value"] > 8
    assert run.evaluate(episodes=5, last=True).mean == 10
    assert [run.policy(last=True)(cue) for cue in np.eye(4)] == [2, 0, 3, 1]
    assert Path.cwd() == elsewhere


def test_tiny_scores_are_kept_and_shown(launcher):
    launcher.bring_user_code()
    flags = "-e units:Cue --env-arg pay=1e-12 -a A3C -ms 100 --wait"
    assert re.search(r"Best score [\d.]+e-1[12] ", launcher.start(*flags.split()))
    assert all(1e-13 < score.reward < 2e-11 for score in read_scoreboard(RunFolder(launcher.run)).rows)
