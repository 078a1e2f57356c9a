"""Run folders and checkpoints that a release stored open, whole, in every later one.

Real runs of that release made the fixtures. If a test fails here, add a migration: never make a fixture anew.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch
from parts import OneProcess

import launch
from launch.runs.configure import new_settings
from worker.algorithms.base import Learner, algorithm_class, build_policy
from worker.algorithms.layout import layout_of
from worker.config.flags import FLAGS
from worker.envs.batch import task_of
from worker.evaluation.scoring import evaluate
from worker.run.checkpoints import Checkpoint
from worker.run.folder import RunFolder
from worker.run.worker_state import WorkerState
from worker.training.vectors import flatten, shapes_of

STORED = Path(__file__).with_name("fixtures") / "format-1"
SCORES = json.loads((STORED / "scores.json").read_text())
"""What the tester gave each checkpoint."""
STEP = 4295
"""Where the run was stopped."""


def test_a_stored_run_is_reported_evaluated_and_resumed(launcher):
    shutil.copytree(STORED / "run", launcher.run)
    rows, status = launcher.scores(), launcher.status_by_command()
    assert (status["state"], status["step"], status["checkpoint_step"]) == ("stopped", STEP, STEP)
    best = json.loads(launcher("eval", launcher.run, "--seed", 0, "--json"))
    assert best["mean"] == pytest.approx(status["best_score"], abs=1e-5)

    launcher("resume", launcher.run, "-ms", STEP + 1, "--wait")
    assert launcher.scores()[: len(rows)] == rows
    assert int(launcher.scores()[-1]["step"]) == launcher.status()["step"] > STEP
    folder = RunFolder(launcher.run)
    before, after = (Checkpoint.load(folder.checkpoint(step)).snapshot for step in folder.checkpoint_steps()[-2:])
    assert (before.progress.step, after.progress.updates) == (STEP, before.progress.updates + 1)
    # Adam's one step moves a weight by a few rates at most, and keeps β₂ of each second moment.
    settings = folder.read_run().settings
    assert (after.vectors["weights"] - before.vectors["weights"]).abs().max() < 4 * settings.lr
    moments = [snapshot.vectors["weights/exp_avg_sq"] for snapshot in (before, after)]
    assert (moments[1] >= 0.99999 * settings.betas[1] * moments[0]).all()


@pytest.mark.parametrize("name", SCORES)
def test_a_stored_checkpoint_scores_as_it_did(name):
    policy = launch.load_policy(STORED / f"{name}.pt").network
    score = evaluate(policy, policy.settings.eval_num, policy.settings.seed).mean
    assert score == pytest.approx(SCORES[name], rel=1e-4)


@pytest.mark.parametrize("name", SCORES)
def test_all_that_a_stored_checkpoint_holds_is_taken_up(name):
    checkpoint = Checkpoint.load(STORED / f"{name}.pt")
    settings, vectors = checkpoint.settings, checkpoint.snapshot.vectors
    layout = layout_of(flatten(build_policy(task_of(settings), settings)), settings)
    assert layout.stored_sizes() == {name: len(vector) for name, vector in vectors.items()}
    if issubclass(algorithm_class(settings), Learner):
        assert not checkpoint.state
        return
    workers = OneProcess(**{name: getattr(settings, name) for name in FLAGS if name not in ("config", "shared")})
    workers.chief.vectors["weights"].copy_(vectors["weights"])
    workers.chief.load(checkpoint.state)
    torch.testing.assert_close(workers.chief.save(), checkpoint.state)
    assert not torch.equal(workers.play(), vectors["weights"])


@pytest.mark.parametrize("name", SCORES)
def test_a_stored_checkpoint_seeds_a_new_run_with_its_own_network(name):
    """Its network was that release's default, which today's need not be."""
    checkpoint = Checkpoint.load(STORED / f"{name}.pt")
    flags = {flag: getattr(checkpoint.settings, flag) for flag in ("alg", "env_id", "env_arg", "centred")}
    settings = new_settings(flags | {"init_from": str(STORED / f"{name}.pt")})
    assert shapes_of(build_policy(task_of(settings), settings)) == checkpoint.shapes
    assert settings.activation == "elu"


def test_a_stored_workers_state_is_read_whole():
    state = WorkerState.load(Path(__file__).parent / "fixtures" / "worker-state" / "w-0.npz")
    assert (state.made_with, state.updates, state.oldest) == ({"optimizer": "muon", "reward_scale": 1.0}, 7, 2)
    assert [slot.tolist() for slot in state.slots] == [[0.5, -1], [2, 3]]
    assert [column.tolist() for column in state.columns] == [[[4], [5], [3]], [False, True, False]]
