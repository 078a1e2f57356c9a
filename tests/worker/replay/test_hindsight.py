"""Relabelled goals against a naive reference, which plays each transition again in an environment with that goal."""

import numpy as np
import pytest
import torch
from harness import USER_CODE, in_matrix
from learning import trainer
from parts import make_learner

from launch.runs.configure import new_settings
from ps.messages import Progress
from worker.common.errors import InputError
from worker.common.imports import import_module
from worker.evaluation.scoring import evaluate
from worker.replay.transitions import COLUMNS, Rows

goal_tasks = import_module("goal_tasks", str(USER_CODE))
LINE = {"alg": "DQN", "env_id": "goal_tasks:Line", "model": "MLP", "gamma": 0.5, "num_envs": 2, "t_max": 1}


@pytest.fixture(autouse=True)
def beside_the_tasks(monkeypatch):
    monkeypatch.chdir(USER_CODE)


def gathered(rollouts=30, **flags):
    learner = make_learner(**LINE | flags)
    for _ in range(rollouts):
        learner.gather(Progress())
    return learner


def goals_of(learner, images, vectors):
    """The places that the desired goals stand for."""
    part = learner.policy.task.goal_parts[1]
    codes = (images if part.is_image else vectors)[:, part.start : part.stop].flatten(1)
    return (codes[:, 0] if codes.shape[1] == 1 else codes.argmax(1)).int().tolist()


def played_again(moves, time, goal, n_step, ends, wrappers):
    """The return, steps, end and place of the transition that begins at that `time`, had it had that `goal`."""
    env = line = goal_tasks.Line(ends, goal)
    for wrapper in wrappers:
        env = getattr(goal_tasks, wrapper)(env)
    line.place, line.time, total = sum(moves[:time]), time, 0.0
    for move in moves[time : time + n_step]:
        _, reward, terminated, _, _ = env.step(move)
        total += 0.5 ** (line.time - time - 1) * reward
        if terminated:
            break
    return total, line.time - time, terminated, line.place


@pytest.mark.parametrize(
    ("ends", "n_step", "kind", "wrappers", "more"),
    [
        (False, 1, "box", (), {}),
        (True, 3, "box", ("Tripled",), {"t_max": 4, "reward_scale": 2.0}),
        (False, 20, "index", ("DeclaredJackpot", "Tripled"), {}),
        (True, 2, "image", (), {"env_processes": True}),
    ],
)
def test_a_relabelled_transition_is_what_the_goal_would_have_given(ends, n_step, kind, wrappers, more):
    flags = {"env_arg": [f"ends={ends}", f"kind={kind}"], "wrapper": [f"goal_tasks:{name}" for name in wrappers]}
    learner = gathered(0, n_step=n_step, **flags | more)
    for _ in range(60 // learner.settings.t_max):
        learner.actor.rollout(learner.settings.t_max, None)
    [place], endings = (part.start for part in learner.policy.task.parts if part.keys == ("observation",)), set()
    is_reached = set()
    for copy, (rows, _) in enumerate(learner._relabeller.take()):
        moves, goals = rows.actions.tolist(), goals_of(learner, rows.images, rows.vectors)
        assert goals == goals_of(learner, rows.next_images, rows.next_vectors)
        assert goals == goals_of(learner, rows.successors.image, rows.successors.vector)
        assert torch.equal(rows.successors.vector[:-1, place], rows.vectors[1:, place])
        for time, goal in enumerate(goals):
            is_reached.add((copy % 2, goal in np.cumsum(moves)[time:]))
            total, *rest = played_again(moves, time, goal, 1 if copy % 2 else n_step, ends, wrappers)
            assert rows.rewards[time] == pytest.approx(learner.settings.reward_scale * total, abs=1e-5)
            assert [rows.durations[time], rows.terminated[time], rows.next_vectors[time, place]] == rest
            endings.add(rest[1])
    learner.actor.envs.close()
    assert is_reached == {(0, True), (1, True), (1, False)}, "every other copy has goals that are reached later"
    assert endings == {False, True} and learner.notice is None


def test_a_fixed_goal_leaves_the_normalisers_fit_for_all_others():
    learner = gathered(env_arg=["goal=9"], wrapper=["goal_tasks:Tripled"])
    rows = Rows(*learner.buffer.oldest_first()[:COLUMNS])
    goals = learner.policy.encoder.normalisers(rows.observations)[1][:, learner.policy.task.goal_parts[1].start]
    assert len(goals.unique()) == len(set(goals_of(learner, rows.images, rows.vectors))) > 4
    assert learner.policy.reward_normaliser.scale() > 1, "the true goal only ever costs 0.75"


def test_relabelled_rows_have_their_own_priorities_and_survive_a_restart():
    learner, later = gathered(priority_exponent=1.0, learning_starts=0), gathered(0, priority_exponent=1.0)
    assert len(learner.buffer) > 3 * learner.collected
    learner.replay()
    later.restore_buffer(*learner.buffer.save())
    assert all(map(torch.equal, later.buffer.oldest_first(), learner.buffer.oldest_first()))
    assert len(later.buffer.columns[-1][: len(later.buffer)].unique()) > 10
    assert later.buffer_depends_on != gathered(0, relabel=0).buffer_depends_on


def test_a_wrapper_that_changes_rewards_in_secret_ends_relabelling_and_its_rows_are_dropped():
    learner = gathered(0, wrapper=["goal_tasks:Jackpot"], env_arg=["goal=6"], n_step=1, num_envs=1, learning_starts=0)
    for move in (0, 1):  # The first episodes stay far from the goal, and show nothing wrong.
        learner.explore = lambda *_, move=move: torch.tensor([move])
        for _ in range(22):
            learner.gather(Progress())
        assert (learner.notice is None) == (move == 0)
    assert "a step paid 10.75 where compute_reward() gives 0.75" in learner.notice
    assert set(goals_of(learner, *learner.buffer.oldest_first()[:2])) == {6}


def test_a_curriculum_that_changes_the_rewards_costs_only_the_episodes_under_way():
    learner = gathered(5, wrapper=["goal_tasks:Tripled"], n_step=1)
    for env in learner.actor.envs.envs.envs:
        env.env.reward = lambda reward: reward + 1
    for _ in range(25):
        learner.gather(Progress())
    assert learner.notice is None and learner.collected < len(learner.buffer) - 40


def test_only_tasks_with_goals_are_relabelled():
    assert new_settings(LINE).options["relabel"] == 4
    assert new_settings({"alg": "DQN", "env_id": "CartPole-v1"}).options["relabel"] == 0
    with pytest.raises(InputError, match="must be a Dict with an achieved_goal"):
        new_settings({"alg": "DQN", "env_id": "CartPole-v1", "relabel": 4})


@pytest.mark.parametrize(("relabel", "lowest", "highest"), [in_matrix(4, 0.8, 1), in_matrix(0, 0, 0.2)])
def test_bits_are_learned_only_with_relabelling(relabel, lowest, highest):
    flags = {"h_dim": (128,), "gamma": 0.8, "n_step": 1, "lr": 3e-3, "tau": 0.1, "eps_step": 2000, "relabel": relabel}
    policy, train, _ = trainer(alg="DQN", env_id="goal_tasks:Bits", num_envs=8, learning_starts=100, **flags)
    train(800)
    assert lowest <= evaluate(policy, 100, 0).mean <= highest


def test_the_mazes_are_relabelled_by_their_plain_ids():
    learner = gathered(12, alg="SAC", env_id="PointMaze_UMaze-v3", max_episode_length=10, t_max=1, n_step=1)
    rows = Rows(*learner.buffer.oldest_first()[:COLUMNS])
    achieved, desired = (rows.next_vectors[:, part.start : part.stop] for part in learner.policy.task.goal_parts)
    assert len(rows.rewards) == 2 * (11 + 4 * 10)
    assert torch.equal(rows.rewards > 0, (achieved - desired).norm(dim=1) <= 0.45) and rows.rewards.sum() >= 40
