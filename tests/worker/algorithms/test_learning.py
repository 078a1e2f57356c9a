"""Every algorithm learns a small task from a fixed seed, and fails the same mark before it has."""

import pytest
from harness import USER_CODE
from parts import OneProcess, make_learner

from ps.messages import Progress
from worker.evaluation.scoring import evaluate
from worker.training.descent import Descent, flat_gradient
from worker.training.devices import seed_globals
from worker.training.vectors import flatten

SMALL = {"h_dim": (16,), "dim": 16, "lr": 0.01, "lr_schedule": "constant", "num_envs": 16}
RIDDLE, AIM = SMALL | {"env_id": "riddles:Riddle"}, SMALL | {"env_id": "riddles:Aim"}
VALUES = {"t_max": 6, "eps": 0.5, "eps_step": 0}
REPLAY = {"learning_starts": 100, "tau": 0.1}
BATCHES = {"rollout_steps": 192, "batch_size": 64, "update_epochs": 4}
LEARNERS = {
    "A3C": (RIDDLE | {"t_max": 6}, 50),
    "A3C-box": (AIM | {"t_max": 6}, 80),
    "Q": (RIDDLE | VALUES, 60),
    "VPN": (RIDDLE | VALUES | {"branch": (2, 1), "prediction_step": 2}, 60),
    "ACER": (RIDDLE | REPLAY | {"t_max": 6}, 80),
    "SAC": (AIM | REPLAY | {"batch_size": 64, "num_envs": 4, "reward_scale": 5, "dim": 32}, 300),
}
ROUNDS = {
    "PPO": (RIDDLE | BATCHES, 10),
    "PPO-box": (AIM | BATCHES, 16),
    "NES": (RIDDLE | {"h_dim": (8,), "pop_size": 16, "pop_episodes": 8, "num_envs": 64, "lr": 0.1, "sigma": 0.3}, 30),
    "CMAES": (RIDDLE | {"h_dim": (4,), "pop_size": 16, "pop_episodes": 8, "num_envs": 64}, 40),
    "REINFORCE": (RIDDLE | {"batch_size": 64, "num_envs": 64, "lr": 0.03}, 30),
}
MARK = 0.88
"""Three cues out of four score 0.75."""


@pytest.fixture(autouse=True)
def in_the_users_folder(monkeypatch):
    monkeypatch.chdir(USER_CODE)
    seed_globals(0)


def score(policy):
    return evaluate(policy, 100, 0).mean


@pytest.mark.parametrize("case", LEARNERS)
def test_an_asynchronous_algorithm_learns(case):
    flags, updates = LEARNERS[case]
    learner = make_learner(alg=case.removesuffix("-box"), shared=False, **flags)
    vectors, target = flatten(learner.policy), flatten(learner.target)
    descent, step = Descent(learner.settings, learner.policy, vectors), 0
    assert score(learner.policy) < MARK
    for _ in range(updates):
        update = learner.update(Progress(step))
        update.loss.backward()
        step += update.steps
        vectors["weights"] += descent.push(flat_gradient(learner.policy), {}, 0, {}, Progress()).gradients["weights"]
        for name, vector in vectors.items():
            target[name].lerp_(vector, 0.1)
    assert score(learner.policy) > MARK


@pytest.mark.parametrize("case", ROUNDS)
def test_a_round_based_algorithm_learns(case):
    flags, rounds = ROUNDS[case]
    pool = OneProcess(alg=case.removesuffix("-box"), **flags)
    assert score(pool.chief.policy) < MARK
    pool.play(rounds)
    assert score(pool.chief.policy) > MARK


def test_alphazero_learns_to_win_at_nim_by_its_network_alone():
    game = {"env_id": "openspiel:nim(pile_sizes=1;2;4)", "env_arg": ("opponent=perfect",), "model": "MLP"}
    work = {"simulations": 24, "games": 64, "num_envs": 64, "train_steps": 30, "batch_size": 64, "buffer_size": 600}
    pool = OneProcess(alg="AlphaZero", h_dim=(32,), dim=32, lr=0.01, eval_simulations=1, **game, **work)
    # Whoever starts can force a win, and sides alternate. So perfect play scores 0, and one mistake loses.
    assert score(pool.chief.policy) < -0.5
    pool.play(12)
    assert score(pool.chief.policy) > -0.5
