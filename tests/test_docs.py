"""The manual stays true: its generated reference, its commands and its worked examples. MkDocs checks its links."""

import importlib
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from parts import OneProcess, make_learner

import launch
from launch.cli import commands as cli
from launch.cli.options import COMMANDS
from launch.runs.configure import new_settings
from ps.messages import Progress
from worker.algorithms import PPO
from worker.algorithms.base import algorithm_class
from worker.config.flags import setting_spelled
from worker.evaluation.scoring import evaluate
from worker.training.optimiser import flat_gradient

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
EXTENDING = ROOT / "docs" / "extending.md"


def typed_in(page):
    return re.findall(r"^    launch (.*)", page.read_text(), re.MULTILINE)


def copy_the_manuals_code(folder, pages=PAGES):
    """Each snippet under the name in its first line, and the examples, which replace their own excerpts."""
    for page in pages:
        for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", page.read_text(), re.DOTALL):
            (folder / name).write_text(code)
    shutil.copytree(ROOT / "examples", folder, dirs_exist_ok=True)
    return folder


@pytest.fixture(scope="module")
def manuals_code(tmp_path_factory):
    return copy_the_manuals_code(tmp_path_factory.mktemp("manual"))


def test_the_flag_reference_is_current():
    generated = subprocess.check_output([sys.executable, ROOT / "scripts" / "flag_reference.py"], text=True)
    assert (ROOT / "docs" / "flags.md").read_text() == generated


@pytest.mark.parametrize("line", sorted({line for page in PAGES for line in typed_in(page)}))
def test_every_command_in_the_manual_is_accepted(line, manuals_code, monkeypatch):
    """One that trains gets a dry run. Of the others, and of those with placeholders, the flags are checked."""
    monkeypatch.chdir(manuals_code)
    words = shlex.split(line, comments=True)
    trains = words[0] not in COMMANDS and not {"PRESET", "--hosts", "--init-from"} & set(words)
    monkeypatch.setattr(sys, "argv", ["launch", *words, "--dry-run" if trains else "--help"])
    with pytest.raises(SystemExit) as exit_info:
        cli.main()
    assert exit_info.value.code == 0


def test_the_tutorial_leads_from_an_environment_to_a_comparison(launcher):
    page = ROOT / "docs" / "tutorial.md"
    copy_the_manuals_code(launcher.directory, [page])
    # The suite keeps both cores busy, and the sweep would wait for an idle one. One short round is enough to compare.
    brief = ["--trial-cpus", 0, "--max-parallel", 2, "-ms", 128, "--rollout-steps", 128, "-ps", 0, "--eval-num", 2]
    commands = (shlex.split(line.replace("1,2,3,4,5", "1,2").replace("3e4", "1e4")) for line in typed_in(page))
    outputs = [launcher(*words, *brief * (words[0] == "sweep")) for words in commands]
    untrained, trained = (launch.open_run(launcher.directory / "runs/first").scores()[at]["reward"] for at in (0, -1))
    assert untrained < -6 < -4.5 < trained
    for comparison in outputs[-4:-2]:
        assert re.search(r"PPO +2 .*\[.*\]", comparison)
        assert re.search(r"calmer:Calmer +2 .*\[.*\]", comparison)
    assert (launcher.directory / "curves.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("line", typed_in(EXTENDING))
def test_every_algorithm_and_encoder_in_the_manual_gives_a_gradient(line, manuals_code, monkeypatch):
    monkeypatch.chdir(manuals_code)
    words = shlex.split(line.replace("--lstm", "--lstm yes"))
    flags = dict(zip(map(setting_spelled, words[::2]), words[1::2], strict=True))
    if issubclass(algorithm_class(new_settings(flags)), PPO):
        trainer = OneProcess(**flags, rollout_steps=128)
        before = trainer.chief.vectors["weights"].clone()
        change = trainer.play() - before
    else:
        learner = make_learner(**flags, learning_starts=0)
        learner.update(Progress()).loss.backward()
        change = flat_gradient(learner.policy)
    assert 0 < change.norm() < torch.inf


def test_the_classes_that_the_manual_names_exist():
    paths = re.findall(r"`((?:[a-z][a-z0-9_]*\.)+[A-Z]\w+)[`(]", EXTENDING.read_text())
    assert len(paths) > 30
    for module, _, name in (path.rpartition(".") for path in paths):
        package = "" if module.startswith(("worker.", "ps.", "torch.")) else "worker.algorithms."
        assert isinstance(getattr(importlib.import_module(package + module), name), type)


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
