"""--init-from takes the algorithm and the whole network of the other run."""

import re
from pathlib import Path

import pytest
from tiny import TINY

from launch.runs import start
from launch.runs.configure import new_settings
from launch.runs.listener import Listener
from ps.messages import Progress, Snapshot
from worker.algorithms.base import build_policy
from worker.envs.batch import task_of
from worker.run.checkpoints import Checkpoint
from worker.training.vectors import flatten, shapes_of

CALMER = Path(__file__).parents[3] / "examples" / "calmer.py"
MAP = {"alg": "VPN", "model": "MAP", "chance_nodes": True, "option_heads": True, "h_dim": (12,), "dim": 6}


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
        {"alg": "Q", "env_id": "CartPole-v1", "lstm": True, "lstm_dim": 5, "core_layers": 2},
        {"alg": f"{CALMER}:Calmer", "env_id": "Pendulum-v1", "separate_critic": False, "alg_arg": {"weight": 2}},
        *TINY.values(),
    ],
    ids=["map", "lstm", "subclass", *TINY],
)
def test_the_task_is_all_that_must_be_given(saved, flags):
    source, shapes = saved(flags)
    task = {name: value for name, value in flags.items() if name in ("env_id", "env_arg")}
    settings = start.dry_run(task | {"init_from": "a.pt"}, Listener(), trust=True)[0].settings
    assert (settings.alg, settings.alg_arg) == (source.alg, source.alg_arg)
    assert shapes_of(build_policy(task_of(settings), settings)) == shapes


def test_a_dry_run_says_what_is_inherited_and_refuses_what_would_fail(command, saved):
    saved(MAP)
    (inherited,) = re.findall("From --init-from: (.*)", command("-d", "--init-from", "a.pt"))
    assert all(flag in inherited for flag in ("-a VPN", "-mo MAP", "--chance-nodes", "--option-heads", "--h-dim 12"))
    for flags in (["--h-dim", 7], ["--no-chance-nodes"], ["-a", "Q"]):
        assert "--init-from: the checkpoint is of another network" in command(
            "-d", "--init-from", "a.pt", *flags, expect=2
        )
