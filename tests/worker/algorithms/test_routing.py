"""REINFORCE, and the mtsp environment and policy."""

import itertools
import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from parts import OneProcess, tasks

from worker.algorithms.reinforce.learner import GreedyEpisodes, p_value
from worker.envs.mtsp.env import unpack
from worker.rollouts import Observation

SMALL = {"alg": "REINFORCE", "num_envs": 8, "batch_size": 12, "h_dim": (8,), "baseline_episodes": 20}


def test_tours_by_hand():
    env = gym.make("worker.envs:MTSP-v0", cities=4, agents=2, render_mode="ansi")
    observation, _ = env.reset(options={"places": [(0, 0), (0.3, 0), (0.3, 0.4), (0, 0.9)]})
    masks, rewards = [], []
    for stop in (1, 2, 0, 3):
        masks.append(unpack(observation[None]).allowed[0].tolist())
        observation, reward, terminated, _, _ = env.step(stop)
        rewards.append((reward, terminated))
    assert masks == [[0, 1, 1, 1], [1, 0, 1, 1], [1, 0, 0, 1], [0, 0, 0, 1]]
    assert rewards == [(0, False)] * 3 + [(pytest.approx(-1.8), True)]
    assert "1.20" in env.render()
    env.reset(seed=0)
    env.step(1)
    assert env.step(1)[1:3] == (-4 * math.sqrt(2), True)


def test_the_batch_agrees_with_plain_arithmetic_across_resets():
    envs, rng = gym.make_vec("worker.envs:MTSP-v0", 5, cities=7, agents=3), np.random.default_rng(0)
    observations, _ = envs.reset(seed=0)
    stops, was_over, checked = [[0] for _ in range(5)], np.zeros(5, bool), 0
    for _ in range(40):
        view = unpack(observations)
        actions = (view.allowed * rng.uniform(0.1, 1, view.allowed.shape)).argmax(1)
        observations, rewards, is_over, _, _ = envs.step(actions)
        for index in range(5):
            stops[index] = [0] if was_over[index] else [*stops[index], actions[index]]
            if is_over[index]:
                tours = [[0, *run, 0] for away, run in itertools.groupby(stops[index], bool) if away]
                lengths = [np.linalg.norm(np.diff(view.places[index][tour], axis=0), axis=1).sum() for tour in tours]
                assert sorted(filter(None, stops[index])) == [1, 2, 3, 4, 5, 6]
                assert len(tours) <= 3
                assert rewards[index] == pytest.approx(-max(lengths), abs=1e-5)
                checked += 1
        was_over = is_over
    assert checked >= 20


def test_the_router_keeps_to_the_mask_and_decides_alike_with_and_without_its_cache():
    workers = OneProcess(env_id="mtsp", dim=50, **SMALL)
    workers.play(2)
    workers.envs.reset(0)
    decide = workers.chief.policy.episode(Observation.from_arrays(workers.envs.observation, "cpu"))
    while not workers.envs.ended.any():
        observation = Observation.from_arrays(workers.envs.observation, "cpu")
        choices = decide(observation)
        assert torch.equal(choices.probs > 0, unpack(observation.vector).allowed > 0)
        assert torch.equal(choices.mode, workers.chief.policy(observation, torch.zeros(8, 0))[0])
        workers.envs.step(choices.sample().numpy())


@pytest.mark.parametrize("job", [12, 5, 1])
def test_the_gradient_is_the_advantage_over_the_greedy_baseline_in_jobs_of_any_size(job):
    """In one step of a bandit that pays 1 for the second arm, with a baseline that always takes the first."""
    workers = OneProcess(env_id="tasks:Bandit-v0", **SMALL | {"num_envs": job})
    workers.chief.vectors["weights"].zero_()
    workers.chief.baseline["weights"].zero_()
    workers.play()
    paid = workers.metrics["train/return"]
    assert (workers.steps, workers.metrics["train/baseline_return"]) == (12, 0)
    assert 0 < paid < 1
    spread = math.sqrt(paid)  # The advantages' root mean square.
    assert workers.gradient[-2:].tolist() == pytest.approx([paid / 2 / spread, -paid / 2 / spread])


def test_the_paired_t_test():
    # The differences 1, 2, 3 have t = 2√3, and with 2 degrees of freedom p = ½ − t / (2 √(2 + t²)).
    baseline = np.array([50.0, -70, 0])
    assert p_value(baseline + np.array([1, 2, 3]), baseline) == pytest.approx(0.5 - math.sqrt(3 / 14))
    assert p_value(baseline, baseline) == 1
    assert p_value(baseline + 1, baseline) == 0


def test_the_baseline_is_replaced_only_when_beaten_and_the_instances_are_then_new():
    workers = OneProcess(env_id="tasks:Bandit-v0", baseline_freq=1, lr=1e-9, **SMALL)

    def tested_with(bias):
        workers.chief.vectors["weights"][-1] = bias
        workers.jobs.clear()
        workers.play()
        workers.reload()
        seeds = {job.seed for job in workers.jobs if isinstance(job, GreedyEpisodes)}
        return seeds, workers.chief.baseline["weights"][-1].round()

    workers.chief.baseline["weights"][-1] = -1
    workers.play()
    (tied, kept), (won, replaced), (lost, kept_again) = map(tested_with, (-2, 3, -4))
    assert (kept, replaced, kept_again) == (-1, 3, 3)
    assert tied == won
    assert len(won | lost) == 6


def test_a_better_policy_replaces_the_baseline_after_the_task_has_become_harder(monkeypatch):
    workers = OneProcess(env_id="tasks:Bandit-v0", baseline_freq=1, lr=1e-9, **SMALL)
    workers.chief.baseline["weights"][-1] = workers.chief.vectors["weights"][-1] = -1
    workers.play(2)
    monkeypatch.setattr(tasks.Bandit, "step", lambda _, action: (np.float32([0]), action - 10.0, True, False, {}))
    workers.chief.vectors["weights"][-1] = 3
    workers.play()
    assert workers.chief.replacements == 1


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "CartPole-v1"])
def test_it_trains_a_recurrent_policy_on_any_task(env_id):
    workers = OneProcess(env_id=env_id, model="LSTM", lstm_dim=4, max_episode_length=12, normalize=True, **SMALL)
    workers.play()
    assert workers.gradient.isfinite().all()
    assert workers.gradient.count_nonzero() > 0.9 * len(workers.gradient)
