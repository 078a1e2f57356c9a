"""The manual stays true: its generated reference, its links, its commands and its worked examples."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from parts import make_learner

import launch
from launch.cli import commands as cli
from launch.cli.options import COMMANDS
from ps.messages import Progress
from worker.evaluation.scoring import evaluate

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TYPED = sorted({line for page in PAGES for line in re.findall(r"^    launch (.*)", page.read_text(), re.MULTILINE)})


def test_the_flag_reference_is_current():
    generated = subprocess.check_output([sys.executable, ROOT / "scripts" / "flag_reference.py"], text=True)
    assert (ROOT / "docs" / "flags.md").read_text() == generated


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("line", TYPED)
def test_every_command_in_the_manual_is_accepted(line, monkeypatch):
    """One that trains gets a dry run. Of the others, and of those with placeholders, the flags are checked."""
    monkeypatch.chdir(ROOT / "examples")
    words = shlex.split(line, comments=True)
    trains = words[0] not in COMMANDS and not {"PRESET", "--hosts", "corridor:Corridor"} & set(words)
    monkeypatch.setattr(sys, "argv", ["launch", *words, "--dry-run" if trains else "--help"])
    with pytest.raises(SystemExit) as exit_info:
        cli.main()
    assert exit_info.value.code == 0


def test_the_tutorial_leads_from_an_environment_to_a_comparison(launcher):
    page = (ROOT / "docs" / "tutorial.md").read_text()
    (launcher.directory / "corridor.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    commands = [shlex.split(line) for line in re.findall(r"^    launch (.*)", page, re.MULTILINE)]
    # The suite keeps both cores busy, and the sweep would wait for an idle one.
    outputs = [
        launcher(*words, *(["--trial-cpus", 0, "--max-parallel", 2] * (words[0] == "sweep"))) for words in commands
    ]
    untrained, trained = (launch.open_run(launcher.directory / "runs/first").scores()[at]["reward"] for at in (0, -1))
    assert untrained < 0.3 < 0.55 < trained
    assert re.search(r"PPO +5 .*\[.*\]", outputs[-3])
    assert re.search(r"A3C +5 .*\[.*\]", outputs[-3])
    assert (launcher.directory / "curves.pdf").read_bytes().startswith(b"%PDF")


def test_the_examples_train_together(launcher):
    shutil.copytree(ROOT / "examples", launcher.directory, dirs_exist_ok=True)
    flags = "-e recall:Recall-v0 --env-arg delay=0 --wrapper recall:NoPenalty -mo encoder:Tanh -a sarsa:Sarsa -ms 2000"
    launcher.start(*flags.split(), "--wait")
    # Without a delay the task needs no memory, and without the penalty no episode scores below 0.
    untrained, *_, trained = (float(row["reward"]) for row in launcher.scores())
    assert 0 <= untrained < 0.8
    assert trained == 1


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


def test_the_quick_starts_run_folder_does_not_upset_the_linter(tmp_path):
    pytest.importorskip("ruff")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / "runs").mkdir()
    for name in ("launch", "worker", "ps"):
        (tmp_path / name).symlink_to(ROOT / name)
    subprocess.run([sys.executable, "-m", "ruff", "check", "--select", "I", "scripts"], cwd=tmp_path, check=True)
