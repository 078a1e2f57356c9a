"""Comparing run folders. Their checkpoints are untrained networks, each with weights of its own."""

import json
import re
import uuid
from pathlib import Path

import pytest
import torch
from tiny import TINY

import launch
from launch.comparison.comparing import compare
from launch.comparison.grouping import experiments
from launch.runs.configure import new_settings
from ps.messages import Progress, Snapshot
from worker.algorithms.base import build_policy
from worker.envs.batch import task_of
from worker.run.checkpoints import Checkpoint
from worker.run.folder import RunFolder
from worker.run.manifest import Manifest
from worker.run.state import Ending, ProcessFacts
from worker.training.vectors import flatten, shapes_of

ROOT = Path(__file__).parents[3]


def labels(*paths):
    return [each.label for each in experiments(map(RunFolder, paths))]


def stored_run(path, steps=(1000,), ending=("finished", "done"), **flags):
    folder, settings = RunFolder(path), new_settings(TINY["A3C"] | {"max_step": 1000} | flags)
    for part in (folder.state, folder.checkpoints):
        part.mkdir(parents=True)
    folder.write_run(Manifest(settings, uuid.uuid4().hex, {}))
    for step, file in [(1, folder.best_checkpoint), *((step, folder.checkpoint(step)) for step in steps)]:
        torch.manual_seed(step + settings.seed)
        policy = build_policy(task_of(settings), settings)
        Checkpoint(settings, shapes_of(policy), Snapshot(flatten(policy), Progress(step))).save(file)
    folder.end(Ending(*ending))
    return folder.path


def test_seeds_are_grouped_and_scored_as_eval_scores_their_last_checkpoints(tmp_path, command):
    for seed in range(5):
        for lr in (0.1, 0.2):
            stored_run(tmp_path / "runs" / f"{lr}-{seed}", (500, 1000 + seed), lr=lr, seed=seed, eval_freq=100 + seed)
    found = json.loads(command("compare", "runs", "runs/0.1-0", "--episodes", 3, "--json"))
    assert sorted((group["label"], group["seeds"]) for group in found["groups"]) == [
        ("A3C --lr 0.1", 5),
        ("A3C --lr 0.2", 5),
    ]
    assert (found["warnings"], found["pairs"][0]["probability"]) == ([], 0.5)
    for run in found["runs"][:3]:
        alone = launch.open_run(run["path"]).evaluate(3, last=True)
        assert (run["score"], run["step"]) == (alone.mean, 1000 + run["seed"])
    assert len({run["score"] for run in found["runs"]}) > 1
    assert launch.compare(sorted((tmp_path / "runs").iterdir()), episodes=3).groups == found["groups"]


def test_unequal_runs_meet_at_a_common_step_and_every_doubt_is_named(tmp_path):
    stored_run(tmp_path / "short")
    stored_run(tmp_path / "short again")
    stored_run(tmp_path / "long", (990, 2000), max_step=2000, seed=1)
    stored_run(tmp_path / "failed", (200,), ("failed", "broke"), seed=2)
    stored_run(tmp_path / "other task", (700,), ("stopped", "asked"), env_id="Acrobot-v1", max_episode_length=5)
    found = launch.compare(tmp_path, episodes=1)
    assert {(group["task"], group["label"], group["step"]) for group in found.groups} == {
        ("CartPole-v1", "A3C --max-step 1000", 1000),
        ("CartPole-v1", "A3C --max-step 2000", 990),
        ("Acrobot-v1", "A3C", 700),
    }
    for doubt in ("Left out for having failed", "budgets differ", "too few seeds", "share a seed", "are unfinished"):
        assert doubt in " ".join(found.warnings)
    assert "no checkpoints at" not in " ".join(found.warnings)
    assert "no checkpoints at step 2,000" in " ".join(launch.compare(tmp_path, episodes=1, step=2000).warnings)


def test_caps_and_wrappers_make_other_tasks_and_every_runs_warnings_are_repeated(tmp_path):
    stored_run(tmp_path / "plain", alg="PPO")
    stored_run(tmp_path / "wrapped", wrapper=("gymnasium.wrappers:ClipReward(min_reward=0,max_reward=0.5)",))
    capped = stored_run(tmp_path / "capped", eval_max_steps=3)
    failed = stored_run(tmp_path / "failed", ending=("failed", "broke"))
    for path in (capped, failed):
        RunFolder(path).record("test").write(ProcessFacts(gone=True, diagnoses=["It is not learning."]))
    found = compare([str(tmp_path)], episodes=2, trust=True)
    assert (len({group["task"] for group in found.groups}), found.pairs) == (3, [])
    assert re.search("was run as 3 tasks.*--eval-max-steps 3.*--wrapper gymnasium", " ".join(found.warnings))
    assert {f"{capped}: It is not learning.", f"{failed}: It is not learning."} < set(found.warnings)
    assert f"{capped}: 2 of 2 episodes were cut short" in " ".join(found.warnings)


def test_a_subclass_is_labelled_with_whatever_else_sets_it_apart_from_its_base(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT / "examples")
    base = stored_run(tmp_path / "base", alg="PPO", lr=0.1)
    alike = stored_run(tmp_path / "alike", alg="calmer:Calmer", lr=0.1)
    faster = stored_run(tmp_path / "faster", alg="calmer:Calmer", lr=0.2)
    assert labels(base, alike) == ["PPO", "calmer:Calmer"]
    assert labels(base, faster) == ["PPO --lr 0.1", "calmer:Calmer --lr 0.2"]


def test_a_stored_run_and_a_new_one_with_its_settings_are_one_experiment(tmp_path):
    old = ROOT / "tests/fixtures/format-1/run"
    stored = json.loads((old / "run.json").read_text())["settings"]
    flags = {name: value for name, value in RunFolder(old).read_run().settings.values.items() if name != "log"}
    assert "puct" in stored.keys() - flags.keys()
    assert labels(old, stored_run(tmp_path / "same", (), **flags | {"seed": 7})) == [stored["alg"]]
    other = stored_run(tmp_path / "other", (), **flags | {"eps": 0.5})
    assert labels(old, other) == [f"{stored['alg']} --eps {eps}" for eps in (stored["eps"], 0.5)]


def test_a_run_that_reached_its_target_gives_that_checkpoint_and_shortens_no_other(tmp_path):
    for seed, steps in enumerate([(100, 200), (200, 600)]):
        stored_run(tmp_path / str(seed), steps, ("finished", "reached --target-score 5"), seed=seed, target_score=5)
    stored_run(tmp_path / "2", (200, 1000), seed=2, target_score=5)
    assert [run["step"] for run in launch.compare(tmp_path, episodes=1).runs] == [200, 600, 1000]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ([], "name the runs"),
        (["nowhere"], "is not a folder"),
        (["."], "holds no run"),
        ([".", "--csv", "--latex"], "Choose one"),
        ([".", "--episodes", "0"], "--episodes"),
    ],
)
def test_bad_input_is_named(command, arguments, error):
    assert error in command("compare", *arguments, expect=2)
