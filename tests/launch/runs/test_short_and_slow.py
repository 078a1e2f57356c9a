"""A short run has a whole curve, and a slow one shows that it is working."""

import pytest
import torch
from harness import wait_for
from parts import make_learner

from launch.runs.configure import new_settings
from launch.state.status import read_status
from launch.views.dashboard import summary_line
from ps.client import Client
from ps.messages import Layout, Progress, Push, Snapshot
from ps.rules import Add
from ps.shared_memory import SharedShard
from worker.algorithms.parts.action_values import epsilons_at
from worker.config.presets import over_preset
from worker.run.curves import Curves
from worker.run.events import EventLog
from worker.run.folder import RunFolder
from worker.settings import Settings
from worker.training.schedules import epochs_between


@pytest.mark.parametrize(
    ("flags", "epochs"),
    [
        ({"eval_freq": 300, "max_time": 40}, 3),
        ({"max_time": 40}, 5),
        ({"max_time": 40, "max_step": 2000}, 10),
        ({"max_time": 40, "max_step": 10**6}, 5),
        ({}, 0),
    ],
)
def test_epochs_follow_the_nearer_limit_unless_their_steps_are_given(flags, epochs):
    assert epochs_between(Settings(**{"eval_freq": 0, "max_step": 0} | flags), (0, 0), (1000, 10)) == epochs


@pytest.mark.parametrize("env_id", ["maze", "CartPole-v1"])
def test_a_time_limit_sets_the_pace_by_default(env_id):
    assert new_settings({"env_id": env_id, "max_time": 45, "num_workers": 1}).eval_freq == 0


@pytest.mark.parametrize(
    ("typed", "eval_freq"),
    [({"max_step": 100}, 10), ({"max_step": 9000}, 100), ({"max_time": 5}, 0), ({"max_time": 5, "eval_freq": 7}, 7)],
)
def test_a_presets_evaluations_shrink_with_the_run(typed, eval_freq):
    assert over_preset({"max_step": 1000, "eval_freq": 100}, typed)["eval_freq"] == eval_freq


def test_the_clock_runs_from_a_workers_first_pull(tmp_path):
    layout, vectors = Layout({"weights": 1}, {"weights": Add()}), {"weights": torch.zeros(1)}
    client = Client(shard := SharedShard(tmp_path / "shard", layout), layout)
    client.load(Snapshot(vectors, Progress(seconds=100)))
    for now, is_worker in [(1, False), (5, True), (8, True)]:
        shard.clock = lambda now=now: now
        client.pull(vectors, starts_clock=is_worker)
    shard.clock = lambda: 94
    assert client.push(Push({}), vectors).seconds == 189


def test_the_training_figures_are_of_the_latest_hundred_episodes(tmp_path):
    curves = Curves(EventLog(tmp_path))
    for total, count in [(0, 500), (30, 60), (60, 60)]:
        metrics = {"train/return": (2 * total, count), "train/info/success": (total, count), "staleness": (0, 1)}
        curves.add(Progress(), metrics)
    assert (curves.returns.mean, curves.successes.mean) == (1.5, 0.75)


def test_a_slow_first_round_shows_its_steps_and_uses_up_the_time(launcher):
    launcher.bring_user_code()
    flags = (
        "-e levels:Levels --env-arg pause=0.09 --no-check-env -a PPO --rollout-steps 128 --batch-size 64 --num-envs 1"
    )
    places = "-w 1 -ps 0 -m nohup --no-tensorboard --eval-num 1 --max-time 3 --wait"
    command, folder = (
        launcher.in_background(*flags.split(), *places.split(), "-l", launcher.run),
        RunFolder(launcher.run),
    )
    wait_for(lambda: folder.run_json.exists() and "towards the first update" in summary_line(read_status(folder)))
    assert "towards the first update" in command.communicate()[0]
    status = read_status(folder)
    assert (status.step, status.reason) == (64, "reached --max-time 3")
    assert status.seconds > 64 * 0.09
    assert "training return 0.00 · success " in summary_line(status)


@pytest.mark.parametrize(
    ("limits", "epsilon"), [({"max_time": 100}, 0.55), ({"max_time": 100, "max_step": 10**6}, 0.55), ({}, 1)]
)
def test_a_run_that_the_clock_ends_stops_exploring_and_warming_up_in_time(limits, epsilon):
    learner = make_learner(alg="DQN", env_id="CartPole-v1", eps=0.1, batch_size=8, n_step=1, **limits)
    assert epsilons_at(learner.settings, Progress(seconds=25), 1).item() == pytest.approx(epsilon)
    for seconds in 9, 10:
        learner.gather(Progress(seconds=seconds))
        assert learner.can_replay == (seconds == 10 and bool(limits))


@pytest.mark.parametrize(("alg", "env_id"), [("SAC", "Pendulum-v1"), ("VPN", "CartPole-v1")])
def test_a_short_run_begins_to_replay_early(alg, env_id):
    assert new_settings({"alg": alg, "env_id": env_id, "max_step": 500}).options["learning_starts"] == 125
