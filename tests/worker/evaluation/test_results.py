"""What a user does with a checkpoint."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from parts import MIXED
from PIL import Image

import launch
from launch.cli import play
from launch.runs import evaluate
from launch.runs.configure import new_settings
from launch.runs.transfer import Variant
from launch.runs.trust import remember
from ps.messages import Progress, Snapshot
from worker.algorithms.base import build_policy
from worker.common.errors import InputError
from worker.envs.batch import task_of
from worker.envs.families import family_of
from worker.evaluation import export
from worker.evaluation.batches import as_tensors
from worker.run.checkpoints import Checkpoint
from worker.training.vectors import flatten, shapes_of

RUN_EXPORTED = """
import pickle, sys, torch
sys.modules.update(launch=None, worker=None, ps=None)
policy, (observations, memory) = torch.export.load("policy.pt2").module(), pickle.load(sys.stdin.buffer)
for observation in observations:
    action, memory = policy(observation, memory) if len(memory) else (policy(observation), memory)
    print(action.tolist())
"""
READING = """
from pathlib import Path
from gymnasium.envs.classic_control import CartPoleEnv
from torch import nn

class Task(CartPoleEnv):
    def reset(self, **arguments):
        Path("width.txt").read_text()
        return super().reset(**arguments)

class Body(nn.Linear):
    def __init__(self, task, settings):
        super().__init__(4, int(Path("width.txt").read_text()))
"""


@pytest.fixture
def saved(tmp_path):
    def saved(**flags):
        settings = new_settings(flags)
        remember(settings)  # As a launch does.
        policy = build_policy(task_of(settings), settings)
        vectors = flatten(policy)
        vectors["weights"].normal_(std=0.3)
        Checkpoint(policy.settings, shapes_of(policy), Snapshot(vectors, Progress(7))).save(tmp_path / "saved.pt")
        return str(tmp_path / "saved.pt")

    return saved


RARER_EXPORTS = [
    {"model": "MAP", "branch": (2, 1)},
    {"model": "MAP", "branch": (4, 4, 4), "beam": 3},
    {"model": "MAP", "branch": (2, 1), "chance_nodes": True},
    {"alg": "SAC", "env_id": "Pendulum-v1"},
    {"alg": "REINFORCE", "env_id": "mtsp", "h_dim": (8,)},
]


@pytest.mark.parametrize(
    "flags",
    [
        {"f_num": (4, 4, 33), "branch": (4, 2, 1)},
        {"alg": "A3C", "env_id": "tasks:Spaces-v0", "model": "LSTM", "normalize": True, "f_num": (2, 2, 2)},
        *(pytest.param(flags, marks=pytest.mark.matrix) for flags in RARER_EXPORTS),
    ],
)
def test_an_exported_policy_acts_the_same_without_this_package(saved, tmp_path, monkeypatch, flags):
    arguments = {"observation_space": MIXED, "action_space": spaces.Box(-2, 3, (2,))}
    monkeypatch.setattr(gym.registry["Spaces-v0"], "kwargs", arguments)
    agent = launch.load_policy(saved(**flags))
    export.export(agent, tmp_path / "policy.pt2")
    env = family_of(agent.network.settings).make_single()
    observations = [env.reset(seed=seed)[0] for seed in range(8)]
    inputs = pickle.dumps(([as_tensors(observation) for observation in observations], agent.memory))

    result = subprocess.run([sys.executable, "-c", RUN_EXPORTED], input=inputs, cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    exported = [json.loads(line) for line in result.stdout.splitlines()]
    np.testing.assert_allclose(exported, [agent(observation) for observation in observations], atol=1e-5)


@pytest.mark.parametrize("network", [{"model": "MAP"}, {"core": "general"}])
def test_eval_takes_a_beam_and_another_branch_drops_that_of_the_run(saved, network):
    path = saved(eval_branch=(4,) * 12, beam=8, **network)
    for given, planned in (({"beam": 2}, (12, 2)), ({"branch": (4, 4)}, (2, 0)), ({}, (12, 8))):
        network = evaluate.open_agent(path, **given).network
        assert (len(network.branch), network.options.beam) == planned
    with pytest.raises(InputError, match="nodes for every decision"):
        evaluate.open_agent(path, beam=0)


def test_eval_takes_another_branch_or_config_but_not_one_that_changes_the_network(saved, tmp_path):
    path = saved(model="MLP")
    agent = evaluate.open_agent(path, branch=(2,), variant=Variant(config="config/collect_stochastic.xml"))
    settings = agent.network.settings
    assert (settings.options["branch"], settings.collect["p_slip"], agent.step) == ((2,), 0.3, 7)
    (tmp_path / "small.xml").write_text("<maze size=8 /><meta remaining_time=1 />")
    with pytest.raises(InputError, match="changes the observations"):
        evaluate.open_agent(path, variant=Variant(config=str(tmp_path / "small.xml")))


def test_play_shows_the_maze_the_values_and_the_plan(saved, capsys):
    play.run(launch.load_policy(saved(model="MLP", branch=(3, 1))), 1, 0, None)
    screen = capsys.readouterr().out
    assert all(part in screen for part in ("██", "o ", "pruned", "plan ", "time 20 of 20", "Episode 1 scored"))


@pytest.mark.parametrize(
    ("env_id", "size"), [("maze", (240, 240)), ("CartPole-v1", (600, 400)), ("ALE/Pong-v5", (160, 210))]
)
def test_play_writes_a_gif_without_a_display(saved, tmp_path, env_id, size):
    if env_id.startswith("ALE"):
        pytest.importorskip("ale_py")
    path = saved(env_id=env_id, alg="A3C", model="MLP", h_dim=(4,), max_episode_length=30)
    play.run(launch.load_policy(path), 3, 0, tmp_path / "play.gif")
    with Image.open(tmp_path / "play.gif") as gif:
        assert gif.size == size
        assert gif.n_frames >= 3


def test_play_and_the_network_find_the_runs_files_from_elsewhere(saved, tmp_path, monkeypatch):
    (tmp_path / "reading.py").write_text(READING)
    (tmp_path / "width.txt").write_text("4")
    monkeypatch.chdir(tmp_path)
    path = saved(env_id="reading:Task", alg="A3C", model="reading:Body")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    play.run(launch.load_policy(path), 1, 0, Path("play.gif"))
    assert (elsewhere / "play.gif").exists()


def test_a_users_folder_with_its_own_worker_py_trains_resumes_and_seeds_another_run(launcher, monkeypatch):
    launcher.bring_user_code()
    own = {"env": {"PYTHONPATH": "."}}
    flags = "-e", "worker:Own-v0", "-mo", "worker:Encoder", "--normalize", "-lr", 0.01, "--wait"
    launcher.start(*flags, "-w", 2, "-ms", 4000, **own)
    launcher("resume", launcher.run, "-ms", 8000, "--wait", **own)
    assert json.loads(launcher("eval", launcher.run, "--json", **own))["mean"] == 1 + 2 + 3 + 4

    trained = Checkpoint.load(launcher.run / "checkpoints" / "best.pt")
    monkeypatch.setattr(sys, "path", [*sys.path])
    normaliser = launch.load_policy(launcher.run).network.encoder.normalisers.each[1]
    # It has counted every step of both workers, and the resets. An episode shows 0 to 4, or less before it is learned.
    assert normaliser.count > trained.snapshot.progress.step > 0
    assert 1 < normaliser.mean_and_inverse_std()[0] < 2.05
    source, launcher.run = launcher.run, launcher.directory / "second"
    launcher.start(*flags, "-ms", 1, "--init-from", source, **own)
    first = Checkpoint.load(launcher.run / "checkpoints" / "step-0.pt")
    assert all(torch.equal(first.snapshot.vectors[n], trained.snapshot.vectors[n]) for n in ("weights", "statistics"))
    assert "another network" in launcher.start("--init-from", source, "--overwrite", expect=2)


@pytest.mark.parametrize(("variable", "expected"), [("", 1), ("3", 3)])
def test_an_evaluation_takes_one_thread_unless_asked_and_leaves_the_callers_count(
    saved, monkeypatch, variable, expected
):
    agent, seen = evaluate.open_agent(saved(env_id="CartPole-v1", alg="PPO")), set()
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    torch.set_num_threads(3)
    try:
        evaluate.evaluate(agent, 1, on_progress=lambda *_: seen.add(torch.get_num_threads()))
        assert (seen, torch.get_num_threads()) == ({expected}, 3)
    finally:
        torch.set_num_threads(1)


@pytest.mark.parametrize(("variable", "expected"), [("", 1), ("3", 3)])
@pytest.mark.parametrize(
    ("alg", "method"),
    [("PPO", "__call__"), ("PPO", "probabilities"), ("PPO", "distribution"), ("PPO", "value"), ("DQN", "q_values")],
)
def test_a_loaded_policy_takes_one_thread_unless_asked_and_leaves_the_callers_count(
    saved, monkeypatch, alg, method, variable, expected
):
    policy, seen = evaluate.open_agent(saved(env_id="CartPole-v1", alg=alg)), set()
    for layer in policy.network.modules():
        layer.register_forward_hook(lambda *_: seen.add(torch.get_num_threads()))
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    torch.set_num_threads(3)
    try:
        getattr(policy, method)([0.0] * 4)
        assert (seen, torch.get_num_threads()) == ({expected}, 3)
    finally:
        torch.set_num_threads(1)
