"""Training any algorithm briefly in the test's own process."""

from actor_and_learner import ActorAndLearner
from parts import OneProcess, make_learner

from ps.messages import Progress
from worker.evaluation.scoring import evaluate
from worker.training.descent import Descent, flat_gradient
from worker.training.devices import seed_globals
from worker.training.vectors import flatten

SMALL = {"h_dim": (16,), "dim": 16, "lr": 0.01, "lr_schedule": "constant", "num_envs": 16, "shared": False}
_VALUES, _REPLAY = {"t_max": 6, "eps": 0.5, "eps_step": 0}, {"learning_starts": 100, "tau": 0.1}
_POPULATION = {"pop_size": 16, "pop_episodes": 8, "num_envs": 64}
RECIPES = {
    "A3C": ({"t_max": 6}, 80),
    "IMPALA": ({"t_max": 6, "batch_size": 1}, 80),
    "Q": (_VALUES, 60),
    # The cues come at random, so the consistency loss is noise here, and slows it.
    "VPN": (_VALUES | {"branch": (2, 1), "prediction_step": 2, "buf": 500}, 150),
    "ACER": (_REPLAY | {"t_max": 6}, 80),
    "SAC": (_REPLAY | {"batch_size": 64, "num_envs": 4, "reward_scale": 5, "dim": 32}, 300),
    "PPO": ({"rollout_steps": 192, "batch_size": 64, "update_epochs": 4}, 16),
    "NES": (_POPULATION | {"h_dim": (8,), "lr": 0.1, "sigma": 0.3}, 30),
    "CMAES": (_POPULATION | {"h_dim": (4,)}, 40),
    "REINFORCE": ({"batch_size": 64, "num_envs": 64, "lr": 0.03}, 30),
}
"""Flags, and the number of updates."""


def trained_policy(alg, share=1.0, **flags):
    """The untrained score, and the policy after that `share` of the usual updates."""
    seed_globals(0)
    own, updates = RECIPES[alg]
    flags = SMALL | own | flags | {"alg": alg}
    if alg == "IMPALA":
        both = ActorAndLearner(**flags)
        policy, train = both.policy, both.train
    elif alg in ("PPO", "NES", "CMAES", "REINFORCE"):
        pool = OneProcess(**flags)
        policy, train = pool.chief.policy, pool.play
    else:
        learner = make_learner(**flags)
        policy, train = learner.policy, lambda count: _descend(learner, count)
    untrained = evaluate(policy, 100, 0).mean
    train(round(share * updates))
    return untrained, policy


def _descend(learner, updates):
    vectors, target = flatten(learner.policy), flatten(learner.target)
    descent, step = Descent(learner.settings, learner.policy, vectors), 0
    for _ in range(updates):
        update = learner.update(Progress(step))
        update.loss.backward()
        step += update.steps
        vectors["weights"] += descent.push(flat_gradient(learner.policy), {}, 0, {}, Progress()).gradients["weights"]
        for name, vector in vectors.items():
            target[name].lerp_(vector, 0.1)
