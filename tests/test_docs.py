"""The generated reference and the worked examples stay true."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from parts import make_learner

from ps.messages import Progress
from worker.evaluation import evaluate

ROOT = Path(__file__).parent.parent


def test_the_flag_reference_is_current():
    generated = subprocess.check_output([sys.executable, ROOT / "scripts" / "flag_reference.py"], text=True)
    assert (ROOT / "docs" / "flags.md").read_text() == generated


def test_the_examples_train_together(launcher):
    shutil.copytree(ROOT / "examples", launcher.directory, dirs_exist_ok=True)
    flags = "-e recall:Recall-v0 --env-arg delay=2 --wrapper recall:NoPenalty -mo encoder:Tanh -a sarsa:Sarsa -ms 500"
    launcher.start(*flags.split(), "--wait")
    assert 0.3 < json.loads(launcher("eval", launcher.run, "--episodes", 200, "--json"))["mean"] < 0.7


@pytest.mark.parametrize("alg", ["A3C", "Q", "VPN"])
@pytest.mark.parametrize(("model", "score"), [("LSTM", 1), ("MLP", pytest.approx(0, abs=0.25))])
def test_only_the_lstm_solves_the_memory_task(monkeypatch, alg, model, score):
    monkeypatch.chdir(ROOT / "examples")
    small = {"h_dim": (16,), "lstm_dim": 16, "dim": 16, "branch": (2,), "prediction_step": 1, "num_envs": 32}
    learner = make_learner(env_id="recall:Recall-v0", alg=alg, model=model, t_max=7, eps=0.3, eps_step=0, **small)
    learner.target = learner.policy
    optimiser = torch.optim.Adam(learner.policy.parameters(), 0.01)
    for _ in range(100):
        optimiser.zero_grad()
        learner.update(Progress()).loss.backward()
        optimiser.step()
    assert evaluate(learner.policy, 200, 0).mean == score
