"""The bonus for observations that are new to their episode."""

from contextlib import closing

import numpy as np
import pytest

from launch.runs.configure import new_settings
from worker.envs import novelty
from worker.envs.batch import EnvBatch

UP, RIGHT, DOWN = 0, 1, 2


def rewards(actions, **flags):
    task = {"env_id": "CliffWalking-v1", "alg": "PPO", "max_episode_length": 4, "novelty_bonus": 0.25}
    with closing(EnvBatch(new_settings(task | flags), 1, 0)) as envs:
        steps = [(envs.step(np.array([action])).reward.item(), envs.rewards.item()) for action in actions]
    return [list(column) for column in zip(*steps, strict=True)]


def test_only_first_visits_are_paid_and_scores_stay_raw():
    # Back at the start, and then on a known cell. After the reset, that cell is new again.
    learned, raw = rewards([UP, DOWN, UP, RIGHT, UP, UP], reward_scale=2)
    assert learned == pytest.approx([-1.5, -2, -2, -1.5, 0, -1.5])
    assert raw == [-1, -1, -1, -1, 0, -1]


def test_an_endless_episode_does_not_fill_the_memory(monkeypatch):
    monkeypatch.setattr(novelty, "_MOST_REMEMBERED", 2)
    assert rewards([UP, DOWN])[0] == [-0.75, -0.75]
