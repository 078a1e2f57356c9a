"""V-trace and IMPALA's loss against references, and learning from rollouts that are several updates old."""

import math
from collections import deque

import gymnasium as gym
import numpy as np
import pytest
import torch
from actor_and_learner import ActorAndLearner
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from parts import Function, rollout_of

from worker.algorithms.impala.vtrace import vtrace
from worker.evaluation.scoring import evaluate
from worker.returns import lambda_returns
from worker.rollouts import SampledRollout


def test_vtrace_is_the_sum_in_its_definition():
    rewards, values, discounts = torch.randn(7, 3), torch.randn(8, 3), 0.9 * (torch.rand(7, 3) > 0.2)
    ratios, ld = torch.randn(7, 3).exp(), 0.8
    expected = values[:-1].clone()
    for start in range(7):
        for t in range(start, 7):
            trace = (discounts[start:t] * ld * ratios[start:t].clamp(max=1)).prod(0)
            expected[start] += trace * ratios[t].clamp(max=1) * (rewards[t] + discounts[t] * values[t + 1] - values[t])
    torch.testing.assert_close(vtrace(rewards, discounts, ratios, values, ld), expected)


def test_vtrace_on_policy_is_the_lambda_return():
    rewards, values, discounts = torch.randn(7, 3), torch.randn(8, 3), torch.full((7, 3), 0.9)
    traces = torch.cat([torch.full((6, 3), 0.8), torch.zeros(1, 3)])
    expected, _ = lambda_returns(rewards, discounts, traces, values[1:])
    torch.testing.assert_close(vtrace(rewards, discounts, torch.ones(7, 3), values, 0.8), expected)


def test_the_loss_by_hand_with_a_truncation_a_termination_and_stale_actions():
    flags = {"env_id": "tasks:Counter-v0", "gamma": 0.5, "ld": 1.0, "value_coef": 0.25, "entropy_coef": 0.1}
    learner = ActorAndLearner(alg="IMPALA", normalize=False, separate_critic=False, **flags).learner
    policy = learner.policy
    policy.encoder.body = Function(lambda image, vector: vector)
    policy.critic = Function(lambda states: states)
    policy.actor = Function(lambda states: torch.zeros(len(states), 2))
    # The values are the observations. π is ½ throughout, so the ratios are ½, 2, (a reset) and 1.
    rollout = rollout_of([1, 2, 4, 3, 100], [0, 1, 0, 1], [1, 2, 50, 5], [1, 2, 1, 1], ".CRT")
    update = learner.loss(SampledRollout(rollout, torch.tensor([1, 0.25, 0.01, 0.5]).log()[:, None].repeat(1, 2)))

    second = 2 + 0.5**2 * 4 - 2
    advantages = np.array([0.5 * (1 + 0.5 * 2 - 1) + 0.5 * 0.5 * second, second, 5 - 3])
    expected = math.log(2) * advantages.mean() + 0.25 * (advantages**2).mean() - 0.1 * math.log(2)
    assert (update.steps, update.loss.item()) == (6, pytest.approx(expected))
    assert update.scalars()["train/importance_weight"] == pytest.approx(2.5 / 3)


@pytest.mark.parametrize("flags", [{"env_id": "Pendulum-v1"}, {"env_id": "CartPole-v1", "model": "LSTM"}])
def test_the_learner_sees_each_action_as_likely_as_the_actor_did(flags):
    """Which fails if a batch mixes up rollouts, memories or time steps."""
    both = ActorAndLearner(alg="IMPALA", normalize=False, num_envs=3, t_max=12, **flags)
    for weight in both.policy.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    batch = [both.learner.act(both.actor) for _ in range(3)]
    update = both.learner.learn(batch)
    assert update.steps == sum(each.sampled.rollout.valid.sum() for each in batch)
    assert update.scalars()["train/importance_weight"] == pytest.approx(1, abs=1e-5)
    shuffled = [
        each._replace(sampled=SampledRollout(each.sampled.rollout, each.sampled.behaviour.flip(0))) for each in batch
    ]
    assert both.learner.learn(shuffled).scalars()["train/importance_weight"] < 0.95


def test_the_statistics_count_each_step_once():
    both = ActorAndLearner(alg="IMPALA", env_id="Pendulum-v1", num_envs=3, t_max=5)
    both.learner.learn([both.learner.act(both.actor) for _ in range(2)])
    assert both.policy.reward_normaliser.levels[1].sum() == 2 * 3 * 5
    assert both.policy.encoder.normalisers.each[1].count == 1 + 2 * 3 * 5


@pytest.mark.parametrize(("batch_size", "expected"), [(1, 1), (80, 1), (81, 2), (800, 10)])
def test_a_batch_is_whole_rollouts_however_many_workers_there_are(batch_size, expected):
    flags = {"alg": "IMPALA", "env_id": "CartPole-v1", "batch_size": batch_size, "num_envs": 8, "t_max": 10}
    assert {ActorAndLearner(**flags, num_workers=count).learner.rollouts_per_update for count in (1, 16)} == {expected}


class Cue(gym.Env):
    """Shows one of four cues, and pays for naming it, or for a number near it. With a `delay`, only from memory."""

    def __init__(self, shape=(4,), is_continuous=False, delay=0):
        self.observation_space = spaces.Box(0, 1, shape, np.float32)
        self.action_space = spaces.Box(-1, 1, (1,), np.float32) if is_continuous else spaces.Discrete(4)
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.left = self.np_random.integers(4), self.delay
        observation = np.zeros(self.observation_space.shape, np.float32)
        observation[self.cue] = 1
        return observation, {}

    def step(self, action):
        self.left -= 1
        miss = min(1, 2 * abs(action[0] - (0.4 * self.cue - 0.6))) if np.ndim(action) else action != self.cue
        is_over = self.left < 0
        return np.zeros(self.observation_space.shape, np.float32), is_over * (1.0 - miss), is_over, False, {}


@pytest.mark.parametrize(
    ("arguments", "flags"),
    [
        ({}, {}),
        pytest.param({"is_continuous": True}, {}, marks=pytest.mark.matrix),
        pytest.param({"shape": (4, 5, 5)}, {"f_num": (4, 4, 4), "h_dim": (16,)}, marks=pytest.mark.matrix),
        ({"delay": 1}, {"model": "LSTM", "lstm_dim": 16}),
    ],
    ids=["discrete", "continuous", "image", "memory"],
)
def test_it_learns_from_rollouts_that_lag(monkeypatch, arguments, flags):
    monkeypatch.setitem(gym.registry, "Cue-v0", EnvSpec("Cue-v0", Cue, kwargs=arguments))
    both = ActorAndLearner(alg="IMPALA", env_id="Cue-v0", num_envs=16, t_max=6, batch_size=1, lr=0.003, **flags)
    assert evaluate(both.policy, 40, 0).mean < 0.6
    queue = deque(both.learner.act(both.actor) for _ in range(4))
    for _ in range(150):
        queue.append(both.learner.act(both.actor))
        both.descend(both.learner.learn([queue.popleft()]))
    assert evaluate(both.policy, 40, 0).mean > 0.8
