"""Run folders and checkpoints that a release stored open, whole, in every later one.

Real runs of each release made the fixtures. If a test fails here, add a migration: never make a fixture anew.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from actor_and_learner import ActorAndLearner
from harness import USER_CODE
from learning import OneWorker
from parts import CPU, OneProcess, make_learner

import launch
from launch.runs.configure import new_settings
from worker.algorithms.base import algorithm_class, build_policy, options_of
from worker.algorithms.layout import layout_of
from worker.algorithms.rounds import Rounds
from worker.config.flags import FLAGS
from worker.envs.batch import task_of
from worker.evaluation.scoring import evaluate
from worker.rollouts import Observation
from worker.run.checkpoints import Checkpoint
from worker.run.folder import RunFolder
from worker.run.worker_state import WorkerState
from worker.training.vectors import flatten, shapes_of

FIXTURES = Path(__file__).with_name("fixtures")
FIRST, SECOND = FIXTURES / "format-1", FIXTURES / "format-1-4458739"
"""Of the commits 9b73ea0 and 4458739."""
VARIANTS = FIXTURES / "format-1-core-variants"
SCORES = {
    folder / f"{name}.pt": score
    for folder in (FIRST, SECOND)
    for name, score in json.loads((folder / "scores.json").read_text()).items()
}
"""What that release's tester gave each checkpoint."""
STEP = 4295
"""Where the first release's run was stopped."""

each_checkpoint = pytest.mark.parametrize("path", SCORES, ids=lambda path: f"{path.parent.name}/{path.stem}")


@pytest.fixture(autouse=True)
def in_the_users_folder(monkeypatch):
    monkeypatch.chdir(USER_CODE)
    monkeypatch.syspath_prepend(USER_CODE)


def flags_of(settings):
    """For a run in the test's own process."""
    return {name: value for name, value in settings.values.items() if name in FLAGS.keys() - {"config", "shared"}}


def last_two_checkpoints(run):
    folder = RunFolder(run)
    return [Checkpoint.load(folder.checkpoint(step)) for step in folder.checkpoint_steps()[-2:]]


def resume_by_one_update(launcher, step):
    rows = launcher.scores()
    launcher("resume", launcher.run, "-ms", step + 1, "--wait")
    assert launcher.scores()[: len(rows)] == rows
    assert int(launcher.scores()[-1]["step"]) == launcher.status()["step"] > step


def test_a_stored_run_is_reported_evaluated_and_resumed(launcher, command):
    shutil.copytree(FIRST / "run", launcher.run)
    status = launcher.status_by_command()
    assert (status["state"], status["step"], status["checkpoint_step"]) == ("stopped", STEP, STEP)
    best = json.loads(command("eval", launcher.run, "--seed", 0, "--json"))
    assert best["mean"] == pytest.approx(status["best_score"], abs=1e-5)

    resume_by_one_update(launcher, STEP)
    before, after = (checkpoint.snapshot for checkpoint in last_two_checkpoints(launcher.run))
    assert (before.progress.step, after.progress.updates) == (STEP, before.progress.updates + 1)
    # Adam's one step moves a weight by a few rates at most, and keeps β₂ of each second moment.
    settings = RunFolder(launcher.run).read_run().settings
    assert (after.vectors["weights"] - before.vectors["weights"]).abs().max() < 4 * settings.lr
    moments = [snapshot.vectors["weights/exp_avg_sq"] for snapshot in (before, after)]
    assert (moments[1] >= 0.99999 * settings.betas[1] * moments[0]).all()


def test_a_stored_ppo_run_goes_on_with_its_statistics_and_records_what_a_new_one_does(launcher, command):
    shutil.copytree(SECOND / "run", launcher.run)
    status = launcher.status_by_command()
    assert (status["state"], status["checkpoint_step"]) == ("finished", status["step"])
    best = json.loads(command("eval", launcher.run, "--seed", 0, "--json"))
    assert best["mean"] == pytest.approx(status["best_score"], abs=1e-5)

    resume_by_one_update(launcher, status["step"])
    before, after = last_two_checkpoints(launcher.run)
    assert (before.snapshot.progress.step, after.state["rounds"]) == (status["step"], before.state["rounds"] + 1)
    assert after.state["steps"] == before.state["steps"] + 4 * 4  # Four epochs of four minibatches.
    old, new = (launch.load_policy(checkpoint.path).network for checkpoint in (before, after))
    counts = [policy.encoder.normalisers.each[1].count.item() for policy in (old, new)]
    assert counts[1] - counts[0] == pytest.approx(after.snapshot.progress.step - status["step"], abs=20)
    assert new.reward_normaliser.scale() == pytest.approx(old.reward_normaliser.scale(), rel=0.3)
    recorded = json.loads((launcher.run / "run.json").read_text())["settings"]
    assert recorded.keys() == new_settings({"alg": "PPO", "env_id": "CartPole-v1"}).to_json().keys()


@pytest.mark.parametrize("name", ["q", "vpn"])
def test_a_stored_variant_of_the_general_core_has_the_values_that_it_had_also_in_a_new_run(name):
    """Both have a flat layer. Q has statistics by plane, and VPN has them by pixel and has option heads."""
    path = VARIANTS / f"{name}.pt"
    network, image = launch.load_policy(path).network, (torch.arange(400).view(1, 4, 10, 10) % 7 == 0).byte()
    values = network.action_values(network.encoder.perceive(Observation(image, torch.zeros(1, 0))))
    expected = json.loads((VARIANTS / "action_values.json").read_text())[name]
    assert values[0].tolist() == pytest.approx(expected, abs=1e-5)
    assert shapes_of(make_learner(init_from=str(path)).policy) == Checkpoint.load(path).shapes


@each_checkpoint
def test_a_stored_checkpoint_scores_as_it_did(path):
    policy = launch.load_policy(path, trust=path.stem == "own").network
    score = evaluate(policy, policy.settings.eval_num, policy.settings.seed).mean
    assert score == pytest.approx(SCORES[path], rel=1e-4)


@each_checkpoint
def test_all_that_a_stored_checkpoint_holds_is_taken_up_and_trains_on(path):
    checkpoint = Checkpoint.load(path)
    settings, stored = checkpoint.settings, checkpoint.snapshot.vectors
    policy = build_policy(task_of(settings), settings)
    assert layout_of(policy, flatten(policy)).stored_sizes() == {name: len(each) for name, each in stored.items()}

    flags = flags_of(settings) | ({"init_from": str(path)} if settings.stored_network else {})
    if issubclass(algorithm_class(settings), Rounds):
        workers = OneProcess(**flags)
        workers.chief.load(checkpoint.state)
        saved, loaded = workers.chief.save(), dict(checkpoint.state)
        assert saved.pop("rule", None) == loaded.pop("rule", None)
        torch.testing.assert_close(saved, loaded)
        vectors, train = workers.chief.vectors, workers.play
    else:
        assert not checkpoint.state
        worker = (
            ActorAndLearner(**flags) if settings.alg == "IMPALA" else OneWorker(make_learner(**flags, shared=False))
        )
        vectors, train = worker.vectors, worker.train
    for name, vector in vectors.items():
        vector.copy_(stored[name])
    train(1)
    assert all(vector.isfinite().all() for vector in vectors.values())
    assert not torch.equal(vectors["weights"], stored["weights"])


@pytest.mark.parametrize("path", [path for path in SCORES if path.stem != "own"], ids=lambda path: path.stem)
def test_a_migrated_run_records_exactly_the_flags_of_a_new_one(path):
    stored = Checkpoint.load(path).settings
    new = new_settings({"alg": stored.alg, "env_id": stored.env_id})
    assert (stored.to_json().keys(), stored.joins_choices) == (new.to_json().keys(), new.joins_choices)


@each_checkpoint
def test_a_stored_checkpoint_seeds_a_new_run_with_its_own_algorithm_and_network(path):
    """Its network was that release's default, which today's need not be."""
    stored = (checkpoint := Checkpoint.load(path)).settings
    settings = new_settings({"env_id": stored.env_id, "env_arg": stored.env_arg, "init_from": str(path)})
    assert shapes_of(build_policy(task_of(settings), settings)) == checkpoint.shapes
    assert (settings.alg, settings.activation) == (stored.alg, "elu" if path.parent == FIRST else stored.activation)


def test_a_users_algorithm_keeps_its_options_and_finds_a_stored_flag_that_it_now_declares():
    settings = Checkpoint.load(SECOND / "own.pt").settings
    assert options_of(settings).width == 5
    assert options_of(settings.changed(alg="learners:Exploring")).eps == 0.25


def test_a_stored_replay_buffer_is_sampled_as_the_transitions_that_it_held():
    state = WorkerState.load(SECOND / "sac-w-0.npz")
    learner = make_learner(**flags_of(Checkpoint.load(SECOND / "sac.pt").settings))
    learner.restore_buffer(list(map(torch.from_numpy, state.columns)), state.oldest)
    assert (len(learner.buffer), learner.can_replay) == (100, True)
    assert all(state.made_with.get(name, FLAGS[name].default) == now for name, now in learner.buffer_depends_on.items())

    # Pendulum's own equations, for torques of up to 2.
    batch = learner.buffer.sample(500, CPU)
    (cos, sin, speed), torque = batch.observations.vector.T.numpy(), 2 * batch.actions[:, 0].numpy()
    costs = np.arctan2(sin, cos) ** 2 + 0.1 * speed**2 + 0.001 * torque**2
    np.testing.assert_allclose(batch.rewards, -costs * learner.settings.reward_scale, atol=1e-4)
    next_speed = (speed + 0.05 * (15 * sin + 3 * torque)).clip(-8, 8)
    np.testing.assert_allclose(batch.next_observations.vector[:, 2], next_speed, atol=1e-4)
    np.testing.assert_allclose(batch.discounts, learner.settings.gamma)
    assert learner.replay().loss.isfinite()


def test_a_stored_workers_state_is_read_whole():
    state = WorkerState.load(FIXTURES / "worker-state" / "w-0.npz")
    assert (state.made_with, state.updates, state.oldest) == ({"optimizer": "muon", "reward_scale": 1.0}, 7, 2)
    assert [slot.tolist() for slot in state.slots] == [[0.5, -1], [2, 3]]
    assert [column.tolist() for column in state.columns] == [[[4], [5], [3]], [False, True, False]]
