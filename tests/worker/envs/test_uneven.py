"""A batch does not wait for its slowest environment, and loses none of its steps."""

import math
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from parts import make_learner, recorded_rollouts, rollout_of

from launch.runs import env_check
from launch.runs.listener import Listener
from ps.messages import Progress
from worker.common.errors import EnvironmentFault
from worker.envs.batch import EnvBatch, close_all
from worker.evaluation.probe import probe
from worker.nets.reward_normaliser import RewardNormaliser
from worker.rollouts import Rollout
from worker.settings import Settings

UNEVEN = {"env_id": "batches:Uneven", "env_processes": True, "lockstep": False}


@pytest.fixture(autouse=True)
def _closing_batches(command):
    yield
    close_all()


def assert_whole_episodes(rollouts):
    """Returns each row's number of steps."""
    joined = Rollout.in_sequence(rollouts)
    for row in range(joined.valid.shape[1]):
        height = 0
        for time in (~joined.padding[:, row]).nonzero()[:, 0].tolist():
            assert joined.valid[time, row] == (height is not None)
            if height is None:
                height = 0
            else:
                action, height = joined.actions[time, row], height + 1
                assert joined.rewards[time, row] == 10 * action + height
                assert (joined.terminated[time, row], joined.truncated[time, row]) == (action, height == 4)
            assert joined.vectors[time + 1, row] == height
            height = None if joined.terminated[time, row] or joined.truncated[time, row] else height
    return joined.valid.sum(0)


@pytest.mark.parametrize("flags", [{"alg": "A3C"}, {"alg": "A3C", "lstm": True}, {"alg": "DQN", "learning_starts": 0}])
def test_the_others_play_on_during_a_reset(flags):
    learner = make_learner(**UNEVEN, **flags, num_envs=3, t_max=12, replay_ratio=1.0)
    rollouts, gather = recorded_rollouts(learner), getattr(learner, "gather", learner.update)
    Path("gate").touch()
    for _ in range(4):
        gather(Progress())
    slow, *others = assert_whole_episodes(rollouts).sort().values
    assert slow <= 4 < min(others)
    assert getattr(learner, "replays_due", 0) <= (slow + sum(others)) / 36 + 1e-6
    Path("gate").unlink()
    while assert_whole_episodes(rollouts).min() <= 4:
        gather(Progress())


@pytest.mark.parametrize("kernels", [True, False])
def test_each_environment_plays_at_its_own_pace(kernels):
    learner = make_learner(**UNEVEN, env_arg=("pause=0.01",), alg="A3C", num_envs=3, kernels=kernels)
    rollouts = [learner.policy.rollout(learner.actor, 20) for _ in range(3)]
    steps = assert_whole_episodes(rollouts)
    assert 0 < steps.min() < steps.max() and steps.sum() == learner.actor.envs.steps_taken
    for rollout in rollouts:
        assert (~rollout.padding).all(0).any() and (rollout.padding.int().diff(dim=0) >= 0).all()
        assert len(rollout.new_observations) == (~rollout.padding).sum()


def test_at_its_own_pace_a_vector_environment_that_resets_at_once_skips_no_episode():
    learner = make_learner(env_id="batches:InTorch", alg="A3C", num_envs=3)
    envs, played = learner.actor.envs.envs.env, []
    envs.step = lambda actions, step=envs.step: (played.append(actions), step(actions))[1]
    steps = assert_whole_episodes([learner.policy.rollout(learner.actor, 9) for _ in range(5)])
    assert steps.tolist() == [len(played)] * 3


@pytest.mark.parametrize("flags", [UNEVEN, {"env_id": "batches:Climb"}])
def test_a_deadline_ends_a_rollout_which_is_then_padded_beside_others(flags):
    learner = make_learner(**flags, alg="A3C", num_envs=2)
    learner.actor.deadline = 0
    short = learner.policy.rollout(learner.actor, 5)
    learner.actor.deadline = math.inf
    long = learner.policy.rollout(learner.actor, 5)
    assert len(short.valid) <= 2 and assert_whole_episodes([short, long]).all()
    both = Rollout.side_by_side([short, long])
    assert both.padding[2:, :2].all() and (both.vectors[-1, :2] == short.vectors[-1]).all()


def test_a_deadline_holds_while_every_environment_resets():
    learner = make_learner(**UNEVEN, alg="A3C", num_envs=1)
    Path("gate").touch()
    learner.actor.deadline = 0
    rollouts = [learner.policy.rollout(learner.actor, 5) for _ in range(5)]
    assert assert_whole_episodes(rollouts) <= 4 and rollouts[-1].padding.all()


def test_padding_changes_no_statistic_of_the_returns():
    first = rollout_of([0] * 4, [0] * 3, [1, 2, 4], [1, 2, 1], "...")
    second = rollout_of([0] * 4, [0] * 3, [8, 0, 3], [1, 1, 1], "TR.")
    normaliser = RewardNormaliser(0.5)
    sums = normaliser.follow(first.padded(7)) + normaliser.follow(second)
    returns = np.array([1, 2.25, 5.125, 10.5625, 3])
    assert sums[1:].sum(1).tolist() == pytest.approx([2 * (returns**power).sum() for power in range(3)])


def test_a_reset_that_hangs_at_last_holds_up_the_batch():
    envs = EnvBatch(Settings(**UNEVEN, hang_timeout=0.0), 2, 0)
    Path("gate").touch()
    threading.Timer(0.1, Path("gate").resolve().unlink).start()
    for _ in range(4):
        envs.step(np.ones(2, int))
    assert not Path("gate").exists()


def test_a_process_that_dies_is_named():
    envs = EnvBatch(Settings(**UNEVEN, env_arg=("crashes=True",)), 1, 0)
    with pytest.raises(EnvironmentFault, match=r"instance 0\) ended its process with status 7"):
        envs.step(np.zeros(1, int))


def test_evaluation_waits_for_every_episode():
    with closing(EnvBatch(Settings(**UNEVEN), 2, 0, evaluates=True)) as envs:
        assert not envs.is_uneven


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, (True, False)),
        ({"lockstep": True}, (True, True)),
        ({"env_processes": False}, (False, False)),
        ({"num_envs": 1}, (False, False)),
        ({"env_id": "batches:Unforkable"}, (False, False)),
        ({"env_id": "batches:Climb", "env_arg": ()}, (False, True)),
    ],
)
def test_a_launch_overlaps_the_waits_of_a_simulator_where_it_can(monkeypatch, flags, expected):
    monkeypatch.setattr(env_check, "_in_own_process", lambda request, _: probe(*request))
    monkeypatch.setattr(env_check, "BRIEF", env_check.BRIEF._replace(episodes=5))
    given, listener = {"env_id": "batches:Uneven", "env_arg": ("pause=0.004",)} | flags, Listener()
    settings = env_check.checked_configuration(given, listener).settings
    assert (settings.env_processes, settings.lockstep) == expected
    assert bool(listener.warnings) == (expected != (False, True))


def test_a_process_has_time_to_close_its_environment():
    EnvBatch(Settings(**UNEVEN | {"env_id": "batches:SlowToClose"}), 2, 0).close()
    assert len(list(Path().glob("closed-*"))) == 2
