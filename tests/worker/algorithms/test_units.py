"""Learning does not depend on a task's units, nor on what else its encoder or its info holds."""

import numpy as np
import pytest
import torch
from harness import USER_CODE
from learning import CONTINUOUS, RECIPES, trained_policy, trainer
from parts import OneProcess

from worker.algorithms import PPO
from worker.algorithms.parts.advantage_scale import pooled_variance
from worker.evaluation.scoring import evaluate
from worker.rollouts import Observation

MARK = 8.5
"""Chance scores 2.5, and three cues out of four 7.5."""
OWN_FLAGS = {"SAC": {"reward_scale": 1}}
SHARES = {"NES": 0.5, "CMAES": 0.8, "REINFORCE": 0.5}
"""Of the usual updates."""


@pytest.fixture(autouse=True)
def in_the_users_folder(monkeypatch):
    monkeypatch.chdir(USER_CODE)


def score(policy, pay=1.0):
    return evaluate(policy.eval(), 50, 0).mean / pay


def with_defaults(task, steps, alg="PPO", seed=0, **arguments):
    """The policy after that many steps, which is what a run of one worker ends with."""
    flags = {"alg": alg, "env_id": f"units:{task}", "env_arg": arguments, "max_step": steps, "seed": seed}
    policy, train, steps_so_far = trainer(**flags)
    while steps_so_far() < steps:
        train(1)
    return policy


@pytest.mark.parametrize("alg", RECIPES)
def test_every_algorithm_learns_the_cue_in_any_units(alg):
    """Each gets other units, drawn from its name."""
    rng = np.random.default_rng(list(alg.encode()))
    scale, pay, unit = (10.0 ** (rng.choice([-1, 1]) * rng.integers(3, most)).item() for most in (26, 26, 8))
    offset = int(rng.integers(-1000, 1000))
    units = {"scale": scale, "offset": offset * scale, "pay": pay}
    task = ("units:Aim", units | {"unit": unit, "centre": 7 * unit}) if alg in CONTINUOUS else ("units:Cue", units)
    flags = OWN_FLAGS.get(alg, {}) | {"env_id": task[0], "env_arg": task[1], "gamma": 0.5}
    untrained, policy = trained_policy(alg, SHARES.get(alg, 1), **flags)
    assert untrained / pay < MARK < score(policy, pay)


@pytest.mark.parametrize(
    "arguments",
    [
        {"side": 40, "scale": 255},
        {"side": 2, "scale": 1e-6},
        {"side": 2, "scale": 5, "offset": 200, "dtype": "uint8"},
        {"scale": 3, "offset": -50_000, "dtype": "int32"},
        {"glitch": 1e12},
        {"glitch": -1e30},
        {"info": {"duration": 250}},
    ],
    ids=str,
)
def test_the_defaults_learn_the_cue(arguments):
    assert score(with_defaults("Cue", 6000, **arguments)) == 10


def test_qs_defaults_for_a_camera_learn_the_cue():
    assert score(with_defaults("Cue", 30_000, "Q", side=40, scale=255, dtype="uint8")) > MARK


def test_vpn_learns_the_cue_within_a_few_updates():
    assert score(with_defaults("Cue", 3000, "VPN")) == 10


@pytest.mark.parametrize("alg", ["A3C", "ACER"])
def test_one_glitch_does_not_end_learning(alg):
    assert score(with_defaults("Cue", 8000, alg, glitch=1e12)) == 10


def test_an_action_near_its_bounds_is_learned():
    assert score(with_defaults("Aim", 20_000)) > MARK


def test_an_action_without_limits_is_learned():
    scores = [score(with_defaults("Aim", 20_000, seed=seed, low=-3.4e38, high=3.4e38)) for seed in range(3)]
    assert np.mean(scores) > 9.5
    assert score(with_defaults("Aim", 20_000, low=98, high=np.inf, centre=99)) > 8


@pytest.mark.parametrize(
    ("arguments", "steps", "best"),
    [
        ({"pays": (20, 21)}, 4000, 1),
        ({"pays": (21, 20)}, 4000, 0),
        ({"pays": (90, 100), "wait": 150}, 30_000, 1),
        ({"pays": (100, 90), "wait": 150}, 30_000, 0),
        ({"pays": (0, 1), "risk": 0.002, "penalty": -2500}, 30_000, 0),
        ({"pays": (0, 1), "risk": 0.002, "penalty": -100}, 10_000, 1),
    ],
    ids=str,
)
def test_rewards_count_in_full(arguments, steps, best):
    assert evaluate(with_defaults("Choice", steps, **arguments), 1, 0).info == {"action": best}


@pytest.mark.parametrize("alg", ["A3C", pytest.param("IMPALA", marks=pytest.mark.matrix)])
def test_a_rare_penalty_counts_in_full_with_one_update_for_each_rollout(alg):
    policy = with_defaults("Choice", 60_000, alg, pays=(0, 1), risk=0.001, penalty=-5000)
    assert evaluate(policy, 1, 0).info == {"action": 0}


@pytest.mark.parametrize(
    ("earlier", "own", "pooled"),
    [([], 4, 4), ([1, 9], 4, 4), ([100, 2, 100], 2, 51), ([100, 2, 2], 100, 51), ([1e9, 3], 2, 2), ([2], 1e9, 5e8 + 1)],
)
def test_rounds_with_and_without_a_rare_penalty_share_one_scale(earlier, own, pooled):
    assert pooled_variance(earlier, own) == pooled


@pytest.mark.parametrize("alg", RECIPES)
def test_batch_norm_and_dropout_learn_and_act_as_they_are_evaluated(alg):
    flags = {"env_id": "units:Aim" if alg in CONTINUOUS else "units:Cue", "model": "units:Regularised", "gamma": 0.5}
    flags["bfloat16"] = False
    short = alg in ("NES", "CMAES")  # Their candidates pass through such an encoder one by one, which is slow.
    _, policy = trained_policy(alg, 0.1 if short else SHARES.get(alg, 1), **OWN_FLAGS.get(alg, {}) | flags)
    assert policy.encoder.body.rest[0].running_mean.mean() > (4 if short else 15)
    cues, memory = Observation(torch.zeros(4, 0, 0, 0), torch.eye(4)), torch.zeros(4, 0)
    acting = policy.encoder(cues, memory)[0]
    assert not torch.equal(acting, policy.encoder.perceive(cues))
    assert short or score(policy) > MARK
    assert not torch.equal(acting, policy.encoder(cues, memory)[0])  # That pass of learning has moved the statistics.
    assert torch.equal(policy.train().encoder(cues, memory)[0], policy.eval().encoder(cues, memory)[0])


def test_workers_that_share_a_minibatch_share_its_batch_statistics(monkeypatch):
    monkeypatch.setattr(PPO, "_is_worth_sharing", True)
    pool = OneProcess(alg="PPO", env_id="units:Cue", model="units:Regularised", num_workers=2)
    pool.play(2)
    assert pool.chief.policy.encoder.body.rest[0].running_mean.mean() == pytest.approx(20, abs=0.5)
