"""--init-from takes the environment, the algorithm and the whole network of the other run."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from tiny import TINY

from launch.runs import start
from launch.runs.configure import new_settings
from launch.runs.listener import Listener
from ps.messages import Progress, Snapshot
from worker.algorithms.base import build_policy
from worker.common.errors import InputError
from worker.envs.batch import task_of
from worker.run.checkpoints import Checkpoint
from worker.training.vectors import flatten, shapes_of

CALMER = Path(__file__).parents[3] / "examples" / "calmer.py"
MAP = {"alg": "VPN", "model": "MAP", "chance_nodes": True, "h_dim": (12,), "dim": 6}


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def saved(flags):
        settings = new_settings(flags)
        policy = build_policy(task_of(settings), settings)
        Checkpoint(settings, shapes_of(policy), Snapshot(flatten(policy), Progress(1))).save(tmp_path / "a.pt")
        return settings, shapes_of(policy)

    return saved


@pytest.mark.parametrize(
    "flags",
    [
        MAP,
        {"alg": "Q", "env_id": "CartPole-v1", "lstm": True, "lstm_dim": 5},
        {"alg": f"{CALMER}:Calmer", "env_id": "Pendulum-v1", "separate_critic": False, "alg_arg": {"weight": 2}},
        *TINY.values(),
    ],
    ids=["map", "lstm", "subclass", *TINY],
)
def test_nothing_else_must_be_given(saved, flags):
    source, shapes = saved(flags)
    settings = start.dry_run({"init_from": "a.pt"}, Listener(), trust=True)[0].settings
    assert (settings.env_id, settings.alg, settings.alg_arg) == (source.env_id, source.alg, source.alg_arg)
    assert shapes_of(build_policy(task_of(settings), settings)) == shapes


def test_a_dry_run_says_what_is_inherited_and_refuses_what_would_fail(command, saved):
    saved(MAP)
    (inherited,) = re.findall("From --init-from: (.*)", command("-d", "--init-from", "a.pt"))
    assert all(flag in inherited for flag in ("-a VPN", "-mo MAP", "--chance-nodes", "--h-dim 12"))
    for flags in (["--h-dim", 7], ["--no-chance-nodes"], ["-a", "Q"]):
        assert "--init-from: the checkpoint is of another network" in command(
            "-d", "--init-from", "a.pt", *flags, expect=2
        )


def test_the_environment_comes_whole_unless_another_is_named(saved):
    def task(**flags):
        settings = new_settings({"init_from": "a.pt"} | flags)
        return settings.env_id, settings.env_arg, settings.wrapper, settings.max_episode_length

    wrapper = ("gymnasium.wrappers:TimeLimit(9)",)
    saved({"env_id": "Pendulum-v1", "env_arg": ["g=3"], "wrapper": wrapper, "max_episode_length": 7})
    assert task() == ("Pendulum-v1", ("g=3",), wrapper, 7)
    assert task(env_arg=["g=4"], max_episode_length=5) == ("Pendulum-v1", ("g=4",), wrapper, 5)
    assert task(env_id="Pendulum-v1") == ("Pendulum-v1", (), (), 0)


def test_collects_config_comes_from_the_checkpoint_and_not_from_its_file(saved):
    shutil.copy(next(CALMER.parents[1].glob("worker/**/collect_stochastic.xml")), "mine.xml")
    source, _ = saved({"config": "mine.xml"})
    Path("mine.xml").unlink()
    assert new_settings({"init_from": "a.pt"}).collect == source.collect != new_settings({}).collect


@pytest.mark.parametrize(("flag", "part"), [("alg", "algorithm"), ("env_id", "environment")])
def test_code_from_another_folder_is_traced_to_it(saved, flag, part):
    saved({"env_id": "CartPole-v1"})
    checkpoint = Checkpoint.load(Path("a.pt"))
    elsewhere = checkpoint.settings.changed(directory="/there", **{flag: "not_here:Mine"})
    replace(checkpoint, settings=elsewhere).save(Path("a.pt"))
    with pytest.raises(InputError, match=f"--init-from: its {part} comes from /there. Start there. .*'not_here'"):
        start.dry_run({"init_from": "a.pt"}, Listener(), trust=True)
