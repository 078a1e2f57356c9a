"""A loaded, an exported and an ONNX policy take the same actions, and a paper's evaluations and videos."""

import contextlib
import csv
import ctypes.util
import json
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array
from harness import USER_CODE
from PIL import Image
from tiny import TINY
from torch.utils._pytree import tree_leaves

import launch
from launch.runs.configure import new_settings
from launch.runs.evaluate import evaluate
from launch.runs.trust import remember
from ps.messages import Progress, Snapshot
from worker.algorithms.base import build_policy
from worker.envs.batch import task_of
from worker.envs.families import family_of
from worker.evaluation.export import signature
from worker.nets.reward_normaliser import RewardNormaliser
from worker.run.checkpoints import Checkpoint
from worker.training.vectors import flatten, shapes_of


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(USER_CODE)

    def saved(**flags):
        settings = new_settings({"alg": "PPO", "h_dim": (8,), "lstm_dim": 4} | flags)
        remember(settings)  # As a launch does.
        policy = build_policy(task_of(settings), settings)
        vectors = flatten(policy)
        vectors["weights"].normal_()
        for normaliser in policy.encoder.normalisers.each:
            normaliser.absorb(torch.rand(9, *normaliser.origin.shape))
        Checkpoint(settings, shapes_of(policy), Snapshot(vectors, Progress())).save(tmp_path / "saved.pt")
        return tmp_path / "saved.pt"

    return saved


def masked(source, actions="discrete"):
    return {"env_id": "cues:Masked", "env_arg": {"source": source, "actions": actions}, "action_mask": source}


OTHERS = {
    "mixed": {"env_id": "cues:Cue", "env_arg": {"actions": "mixed"}},
    "q": masked("observation", "binary") | {"alg": "Q"},
    "vpn": {"alg": "VPN", "env_id": "maze", "f_num": (2, 2, 2), "h_dim": (), "branch": (2, 1)},
    "vpn in a beam": {"alg": "VPN", "env_id": "maze", "f_num": (2, 2, 2), "h_dim": (), "branch": (4, 4, 4), "beam": 2},
    "general vpn in a beam": {"alg": "VPN", "env_id": "Taxi-v4", "action_mask": "info", "branch": (4, 3, 2), "beam": 3},
    "sac": {"alg": "SAC", "env_id": "Pendulum-v1", "dim": 8},
    "image": {"env_id": "MinAtar/Breakout-v1"},
    "planes of a screen": {"alg": "VPN", "env_id": "MinAtar/Breakout-v1", "h_dim": ()},
    "camera": {"env_id": "units:Cue", "env_arg": {"side": 40}},
    "one-hot": {"env_id": "Taxi-v4", "action_mask": "info"},
}


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param(masked("info", "binary") | {"model": "LSTM"}, id="memory-and-mask"),
        *(pytest.param(flags, id=name, marks=pytest.mark.matrix) for name, flags in OTHERS.items()),
    ],
)
@pytest.mark.parametrize("is_batched", [True, pytest.param(False, marks=pytest.mark.matrix)])
def test_all_forms_of_a_policy_agree(saved, command, flags, is_batched):
    agent = launch.load_policy(path := saved(**flags))
    for file in ("policy.pt2", "policy.onnx"):
        command("export", path, "-o", file, "--outputs", "value", *["--batch"] * is_batched)
    exported, session = torch.export.load("policy.pt2").module(), onnxruntime.InferenceSession("policy.onnx")
    names, _ = signature(agent.module)
    env = family_of(agent.network.settings).make_single()
    for count in (1, 4):
        observations, infos = zip(*(env.reset(seed=seed) for seed in range(count)), strict=True)
        given = list(observations), [info["action_mask"] for info in infos] if agent.module.needs_mask else None
        given = given if is_batched else (observations[-1], infos[-1].get("action_mask"))
        agent.reset()
        for _ in range(3):
            inputs, value, action = agent.inputs(*given), agent.value(*given), agent(*given)
            assert action in (batch_space(env.action_space, count) if is_batched else env.action_space)
            expected = tree_leaves([action, *[agent.memory] * agent.module.is_recurrent, value])
            feed = {name: part.numpy() for name, part in zip(names, tree_leaves(inputs), strict=True)}
            for results in (tree_leaves(exported(*inputs)), session.run(None, feed)):
                for result, wanted in zip(results, expected, strict=True):
                    np.testing.assert_allclose(result, wanted, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "FrozenLake-v1", "Blackjack-v1", "reports:Errand"])
def test_a_batch_is_known_by_its_axes_however_long_it_is(saved, env_id):
    policy = launch.load_policy(saved(env_id=env_id))
    space = policy.observation_space
    for count in (1, 2, 3, 4):
        rows = [space.sample() for _ in range(count)]
        for batch in (rows, concatenate(space, rows, create_empty_array(space, count))):
            assert policy(batch).tolist() == [policy(row) for row in rows]
            assert policy.value(batch).tolist() == pytest.approx([policy.value(row) for row in rows], abs=1e-4)


def test_each_row_has_its_own_memory_and_mask(saved):
    path = saved(**masked("info"), model="LSTM")
    policy, alone, cues, masks = launch.load_policy(path), launch.load_policy(path), np.eye(4), np.eye(4)[[1, 2, 3, 0]]
    assert policy(cues, list(masks)).tolist() == [1, 2, 3, 0]
    policy.reset(np.array([True, False, False, False]))
    values, blank = policy.value(cues, masks), alone.value(cues[0], masks[0])
    alone(cues[1], masks[1])
    assert values[:2] == pytest.approx([blank, alone.value(cues[1], masks[1])], abs=1e-5)
    with pytest.raises(launch.InputError, match="memory is that of 4 episodes, not 2"):
        policy(cues[:2], masks[:2])
    with pytest.raises(launch.InputError, match="one boolean for each"):
        policy.reset([0, 1, 2, 3])


def test_samples_follow_the_probabilities_in_the_environments_units(saved):
    policy, cue, mask = launch.load_policy(saved(**masked("info"), h_dim=(1,))), np.eye(4)[0], [1, 1, 0, 1]
    shares = np.bincount(policy([cue] * 2000, [mask] * 2000, sample=True), minlength=4) / 2000
    assert policy.probabilities(cue, mask) == pytest.approx(shares, abs=0.04)
    assert shares[2] == 0 < shares.max() < 1
    choices = launch.load_policy(saved(env_id="cues:Cue", env_arg={"actions": "multi"})).probabilities(cue)
    assert (choices[:2].sum(), choices[2:].sum(), len(choices)) == pytest.approx((1, 1, 5))
    policy = launch.load_policy(saved(env_id="Pendulum-v1"))
    policy.network.actor.weight.data[:], policy.network.actor.bias.data[:], policy.network.log_std.data[:] = 0, 0.25, 0
    own = policy.distribution(np.zeros(3))
    assert (own.mean.item(), own.stddev.item(), policy(np.zeros(3))[0]) == (0.5, 2, 0.5)


def test_values_are_in_the_unit_of_the_environments_rewards(saved, monkeypatch):
    cue, mask, found = np.eye(4)[0], [1, 1, 0, 1], []
    for scale in (1, 0.1):
        torch.manual_seed(0)
        policy = launch.load_policy(saved(**masked("info"), alg="Q", reward_scale=scale))
        found.append(policy.q_values(cue, mask))
    assert found[1] == pytest.approx(10 * found[0])
    assert (found[1][2], found[1].argmax(), found[1].max()) == (-np.inf, policy(cue, mask), policy.value(cue, mask))
    monkeypatch.setattr(RewardNormaliser, "scale", lambda _: 3.0)
    assert launch.load_policy(policy.file).q_values(cue, mask) == pytest.approx(3 * found[1])
    with pytest.raises(launch.InputError, match="Q has no probabilities"):
        policy.probabilities(cue, mask)


@pytest.mark.parametrize("alg", TINY)
def test_each_algorithm_gives_what_it_has_and_names_what_it_lacks(saved, alg):
    policy = launch.load_policy(saved(**TINY[alg]))
    observation, _ = family_of(policy.network.settings).make_single().reset(seed=0)
    found = {}
    for name in ("distribution", "value", "q_values"):
        with contextlib.suppress(launch.InputError):
            found[name] = getattr(policy, name)([observation] * 3)
    action, is_discrete = policy(observation), policy.network.task.is_discrete
    assert ("distribution" in found) == (policy.network.can_sample or alg == "AlphaZero")
    assert ("value" in found) == (alg not in ("NES", "CMAES", "REINFORCE"))
    assert ("q_values" in found) == (alg in ("Q", "VPN", "DQN", "ACER", "SAC", "TD3", "TD7"))
    if policy.network.can_sample and is_discrete:
        assert policy.probabilities(observation).argmax() == action
    if "q_values" in found and alg != "ACER":
        own = found["q_values"][0, action] if is_discrete else policy.q_values(observation, action=action)
        assert found["value"].tolist() == pytest.approx([own] * 3, rel=1e-3)


def test_a_file_for_one_observation_refuses_a_batch(saved, command):
    command("export", saved(env_id="FrozenLake-v1"))
    with pytest.raises(RuntimeError, match="number of dimensions"):
        torch.export.load("policy.pt2").module()(torch.tensor([1, 2, 3]))


def test_a_policy_without_its_mask_warns(saved):
    with pytest.warns(UserWarning, match="may take illegal actions") as caught:
        launch.load_policy(saved(**masked("info")))(np.eye(4)[0])
    assert caught.pop(UserWarning).filename == __file__


def test_evaluation_takes_a_variant_a_limit_and_samples_and_gives_rows(saved, command):
    path = saved(env_id="cues:Cue", h_dim=(1,))

    def result(*flags):
        return json.loads(command("eval", path, "--json", "--episodes", 25, *flags))

    plain = result("--csv", "rows.csv")
    with Path("rows.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["episode"], row["length"], row["cut_short"]) for row in rows] == [
        (str(i), "10", "0") for i in range(25)
    ]
    assert all(row["return"] == row["info/counts/right"] for row in rows)
    assert (
        plain["mean"] == pytest.approx(plain["info"]["counts/right"]) == np.mean([float(row["return"]) for row in rows])
    )
    assert result("--env-arg", "pay=2")["mean"] == pytest.approx(2 * plain["mean"]) != 0
    assert result("--max-steps", 3, "--env-arg", "length=0")["mean"] == result("--env-arg", "length=3")["mean"]
    assert result("--sample") == result("--sample") != plain
    assert "changes the observations or the actions" in command("eval", path, "--env-arg", "actions=binary", expect=2)
    assert "is not stochastic" in command("eval", saved(env_id="cues:Cue", alg="Q"), "--sample", expect=2)


def test_one_environment_alone_plays_the_episodes_of_a_batch(saved):
    results = []
    for count in (1, 8):
        torch.manual_seed(0)
        results.append(evaluate(launch.load_policy(saved(env_id="cues:Cue", num_envs=count)), 25))
    assert results[0] == results[1]


def test_a_team_is_filmed(saved, command):
    assert "in 5 steps" in command("play", saved(env_id="teams:Shifts"), "--video", "a: b.mp4", "--episodes", 2)
    reader = imageio_ffmpeg.read_frames("./a: b.mp4")
    assert (next(reader)["size"], len(list(reader))) == ((22, 16), 12)


@pytest.mark.skipif(not ctypes.util.find_library("EGL"), reason="EGL is not installed")
def test_mujoco_renders_without_a_display(saved, launcher, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    path = saved(env_id="InvertedPendulum-v5", env_arg={"width": 48, "height": 48})
    launcher("play", path, "--gif", "play.gif", "--max-steps", 2)
    assert len(Image.open(launcher.directory / "play.gif").getcolors()) > 10
