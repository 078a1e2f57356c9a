"""Every algorithm learns a small task from a fixed seed, and fails the same mark before it has."""

import pytest
from harness import USER_CODE
from learning import CONTINUOUS, RECIPES, trained_policy
from parts import OneProcess

from worker.evaluation.scoring import evaluate
from worker.training.devices import seed_globals

CASES = [(alg, "Aim" if alg in CONTINUOUS else "Riddle") for alg in RECIPES] + [("A3C", "Aim"), ("PPO", "Aim")]
OWN = {"NES": {"pop_size": 32}, "A3C": {"optimizer": "adam"}}
"""Without these, so short a run may settle for three cues."""
MARK = 0.88
"""Three cues out of four score 0.75."""


@pytest.fixture(autouse=True)
def in_the_users_folder(monkeypatch):
    monkeypatch.chdir(USER_CODE)
    seed_globals(0)


def score(policy):
    return evaluate(policy, 100, 0).mean


@pytest.mark.parametrize(("alg", "task"), CASES)
def test_it_learns(alg, task):
    untrained, policy = trained_policy(alg, env_id=f"riddles:{task}", **OWN.get(alg, {}))
    assert untrained < MARK < score(policy)


def test_alphazero_learns_to_win_at_nim_by_its_network_alone():
    game = {"env_id": "openspiel:nim(pile_sizes=1;2;4)", "env_arg": ("opponent=perfect",), "model": "MLP"}
    work = {"simulations": 24, "games": 64, "num_envs": 64, "train_steps": 30, "batch_size": 64, "buffer_size": 600}
    pool = OneProcess(alg="AlphaZero", h_dim=(32,), dim=32, lr=0.01, eval_simulations=1, **game, **work)
    # Whoever starts can force a win, and sides alternate. So perfect play scores 0, and one mistake loses.
    assert score(pool.chief.policy) < -0.5
    pool.play(12)
    assert score(pool.chief.policy) > -0.5


@pytest.mark.parametrize("alg", ["Q", "VPN"])
def test_the_papers_core_learns(alg):
    untrained, policy = trained_policy(alg, 2, env_id="riddles:Riddle", core="paper", optimizer="adam", buf=500)
    assert untrained < MARK < score(policy)
