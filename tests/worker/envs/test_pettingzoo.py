"""Several agents with one policy."""

from contextlib import closing

import pytest
from harness import USER_CODE
from learning import trained_policy

from launch.runs.configure import new_settings
from launch.runs.env_check import checked_configuration
from launch.runs.listener import Listener
from worker.common.errors import InputError
from worker.envs.batch import EnvBatch
from worker.evaluation.scoring import evaluate


@pytest.fixture(autouse=True)
def in_the_users_folder(monkeypatch):
    monkeypatch.chdir(USER_CODE)


def test_only_the_steps_of_an_agents_shift_are_transitions():
    with closing(EnvBatch(new_settings({"env_id": "teams:Shifts"}), 2, 0)) as envs:
        steps = [envs.step(envs.observation[1].argmax(1)) for _ in range(8)]
    letters = [["T" if s.terminated[row] else "." if s.valid[row] else " " for s in steps] for row in range(6)]
    shown = [
        "".join(mark if s.valid[row] else " " for mark, s in zip(own, steps, strict=True))
        for row, own in enumerate(letters)
    ]
    assert shown == [".T    .T", "....T ..", "   .T   "] * 2
    assert all(step.reward.tolist() == step.valid.tolist() for step in steps)


@pytest.mark.parametrize(("alg", "model"), [("PPO", "MLP"), ("PPO", "LSTM"), ("IMPALA", "MLP")])
def test_one_policy_learns_for_all(alg, model):
    flags = {"env_id": "teams:Shifts", "model": model, "lstm_dim": 16, "num_envs": 8, "t_max": 4, "gamma": 0.0}
    untrained, policy = trained_policy(alg, 1.5, **flags)
    tally = evaluate(policy, 25, 0)
    assert (untrained < 2.5, tally.episodes, tally.mean) == (True, 25, pytest.approx((2 + 5 + 2) / 3))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"env_arg": {"unequal": True}}, r"same action space .* early has Discrete\(4\) and late has Discrete\(5\)"),
        ({"alg": "Q"}, "several agents .* Use A3C or IMPALA or PPO"),
        ({"env_id": "no_such_package.task_v3"}, "cannot import 'no_such_package.task_v3'"),
    ],
)
def test_what_cannot_work_is_refused(flags, message):
    with pytest.raises(InputError, match=message):
        new_settings({"env_id": "teams:Shifts"} | flags)


def test_short_episodes_get_a_short_horizon_unless_one_is_given():
    gammas = [
        checked_configuration({"env_id": "teams:Shifts"} | given, Listener()).settings.gamma
        for given in ({}, {"gamma": 0.5})
    ]
    assert gammas == [0.9, 0.5]
