"""What PPO adapts during a run: its policy's learning rate, and λ."""

import pytest
import torch
from parts import OneProcess

from worker.algorithms.ppo import experience
from worker.algorithms.ppo.steering import Endings, next_lr_factor, scheduled_lambda

SMALL = {"alg": "PPO", "env_id": "Pendulum-v1", "h_dim": (8, 8), "num_envs": 4, "rollout_steps": 128, "batch_size": 32}


@pytest.mark.parametrize(
    ("factor", "kl", "expected"),
    [(1, 0.02, 1), (1, 0.04, 0.5**0.3), (1, 0.01, 2**0.3), (1, 9, 0.6), (1, 0, 1.25), (2.9, 0, 3), (0.04, 9, 0.03)],
)
def test_the_factor_moves_against_the_kl_within_bounds(factor, kl, expected):
    assert next_lr_factor(factor, kl, 0.02) == pytest.approx(expected)


@pytest.mark.parametrize(("factor", "of_the_rest"), [(0.25, 1), (2, 2)])
def test_the_factor_scales_the_actors_step_and_never_slows_the_rest(factor, of_the_rest):
    changes = []
    for own in (1, factor):
        torch.manual_seed(0)
        pool = OneProcess(**SMALL | {"update_epochs": 1, "batch_size": 128})
        pool.chief.state = pool.chief.state._replace(lr_factor=own)
        before = {name: weight.detach().clone() for name, weight in pool.chief.policy.named_parameters()}
        pool.play()
        changes.append({name: weight.detach() - before[name] for name, weight in pool.chief.policy.named_parameters()})
    for name, plain in changes[0].items():
        expected = factor if name.split(".")[0] in ("actor", "encoder") else of_the_rest
        assert plain.any()
        torch.testing.assert_close(changes[1][name], expected * plain, atol=1e-6, rtol=0)


def test_a_rate_that_is_too_high_is_brought_down_and_stays_down_after_a_resume():
    def late_kl(pool):
        pool.play(8)
        pool.reload()
        pool.play()
        return pool.metrics["train/kl"]

    torch.manual_seed(0)
    steered, plain = (OneProcess(**SMALL, lr=0.02, target_kl=target) for target in (0.002, 0))
    assert late_kl(steered) < late_kl(plain) / 2
    assert steered.metrics["train/lr_factor"] < 0.3


@pytest.mark.parametrize(
    ("final", "step", "steps", "expected"),
    [(0.75, 0, 100, 63 / 64), (0.75, 50, 100, 33 / 34), (0.75, 100, 100, 0.75), (0.75, 0, 0, 0.75), (1, 0, 100, 1)],
)
def test_the_horizon_of_gae_falls_linearly(final, step, steps, expected):
    assert scheduled_lambda(final, step, steps) == pytest.approx(expected)


def largest_of_each_estimate(monkeypatch, position):
    """Of the discounts, at 1, or the traces, at 2."""
    used, returns = [], experience.lambda_returns
    monkeypatch.setattr(
        experience, "lambda_returns", lambda *given: used.append(float(given[position].max())) or returns(*given)
    )
    return used


def test_every_estimate_of_a_round_uses_the_lambda_of_its_step(monkeypatch):
    used = largest_of_each_estimate(monkeypatch, 2)
    OneProcess(**SMALL | {"num_workers": 2, "num_envs": 2}, update_epochs=2, ld=0.75, ld_step=256).play(3)
    assert used == pytest.approx([63 / 64] * 2 + [33 / 34] * 2 + [0.75] * 2)


@pytest.mark.parametrize(("env_id", "later"), [("Pendulum-v1", 1 - 1 / 25), ("CartPole-v1", 0.99)])
def test_the_horizon_follows_how_episodes_end_also_over_a_resume(monkeypatch, env_id, later):
    used = largest_of_each_estimate(monkeypatch, 1)
    pool = OneProcess(**SMALL | {"env_id": env_id}, update_epochs=1, max_episode_length=25)
    pool.play()
    pool.reload()
    pool.play()
    assert [*used, pool.worker.policy.reward_normaliser.gamma] == pytest.approx([0.999, later, later])


@pytest.mark.parametrize(
    ("endings", "expected"),
    [
        ((0, 0, 0), 0.999),
        ((0, 1, 500), 0.998),
        ((0, 4, 200), 0.98),
        ((0, 1, 5000), 0.999),
        ((0, 9, 9), 0.95),
        ((1, 4, 200), 0.9),
    ],
)
def test_the_horizon_is_the_length_of_episodes_that_only_a_time_limit_ends(endings, expected):
    assert Endings(*endings).gamma(usual=0.9, endless=0.999) == pytest.approx(expected)
    assert Endings(*endings).gamma(usual=0.9, endless=0) == 0.9
