"""Training any algorithm briefly in the test's own process."""

from actor_and_learner import ActorAndLearner
from parts import CPU, OneProcess, make_learner

from launch.runs.configure import new_settings
from ps.messages import Progress
from worker.algorithms.base import update_rules_of
from worker.evaluation.scoring import evaluate
from worker.rollouts import Observation
from worker.training.devices import seed_globals
from worker.training.optimiser import Optimiser, flat_gradient
from worker.training.vectors import flatten, share_buffers

SMALL = {"h_dim": (16,), "dim": 16, "lr": 0.01, "lr_schedule": "constant", "num_envs": 16, "shared": False}
_VALUES, _REPLAY = {"t_max": 6, "eps": 0.5, "eps_step": 0}, {"learning_starts": 100, "tau": 0.1}
_DETERMINISTIC = _REPLAY | {"batch_size": 64, "num_envs": 4, "dim": 32, "h_dim": (32,), "bfloat16": False}
_DETERMINISTIC |= {"learning_starts": 300, "exploration_noise": 1.0, "betas": (0.5, 0.9)}
_POPULATION = {"pop_size": 16, "pop_episodes": 8, "num_envs": 64}
CONTINUOUS = ("SAC", "TD3", "TD7")
RECIPES = {
    "A3C": ({"t_max": 6}, 80),
    "IMPALA": ({"t_max": 6, "batch_size": 1}, 80),
    "Q": (_VALUES, 60),
    "VPN": (_VALUES | {"branch": (2, 1), "prediction_step": 2, "learning_starts": 100, "batch_size": 96}, 100),
    "ACER": (_REPLAY | {"t_max": 6}, 80),
    "SAC": (_REPLAY | {"batch_size": 64, "num_envs": 4, "reward_scale": 5, "dim": 32}, 300),
    "DQN": (_REPLAY | {"batch_size": 64, "eps": 0.5, "eps_step": 0}, 100),
    "TD3": (_DETERMINISTIC | {"policy_delay": 5}, 200),
    "TD7": (_DETERMINISTIC | {"policy_delay": 1, "lr": 0.003, "exploration_noise": 0.5}, 120),
    "PPO": ({"rollout_steps": 192, "batch_size": 64, "update_epochs": 4}, 16),
    "NES": (_POPULATION | {"h_dim": (8,), "lr": 0.1, "sigma": 0.3}, 30),
    "CMAES": (_POPULATION | {"h_dim": (4,)}, 40),
    "REINFORCE": ({"batch_size": 64, "num_envs": 64, "lr": 0.03}, 30),
}
"""Flags, and the number of updates."""


def trained_policy(alg, share=1.0, **flags):
    """The untrained score, and the policy after that `share` of the usual updates."""
    own, updates = RECIPES[alg]
    policy, train, _ = trainer(**SMALL | own | flags | {"alg": alg})
    untrained = evaluate(policy, 100, 0).mean
    train(round(share * updates))
    return untrained, policy


def trainer(**flags):
    """A policy, a function that makes so many updates of it, and one that gives the steps so far."""
    seed_globals(flags.get("seed", 0))
    settings = new_settings(flags)
    if (base := settings.base_alg or settings.alg) == "IMPALA":
        both = ActorAndLearner(**flags)
        return both.policy, both.train, lambda: both.steps
    if base in ("PPO", "NES", "CMAES", "REINFORCE"):
        pool = OneProcess(**flags)
        return pool.chief.policy, pool.play, lambda: pool.steps
    worker = OneWorker(make_learner(**flags | {"shared": False}))
    return worker.learner.policy, worker.train, lambda: worker.steps


class OneWorker:
    """An asynchronous worker and its servers."""

    def __init__(self, learner):
        self.learner, self.steps = learner, 0
        if learner.settings.normalize:
            learner.policy.encoder.normalisers.absorb(Observation.from_arrays(learner.actor.envs.observation, CPU)[:1])
        self.rule = learner.target_rule(learner.settings)
        self.vectors, self.target = flatten(learner.policy), flatten(learner.target)
        share_buffers(learner.policy, learner.target.requires_grad_(False))
        learner.target = learner.target if self.rule else learner.policy
        self.optimiser = Optimiser(learner.settings, update_rules_of(learner.policy), self.vectors)

    def train(self, updates):
        learner = self.learner
        for _ in range(updates):
            update = learner.update(progress := Progress(self.steps))
            update.loss.backward()
            self.steps += update.steps
            while learner.actor.seen:
                learner.policy.encoder.normalisers.absorb(learner.actor.seen.pop())
            if changes := self.optimiser.push(flat_gradient(learner.policy), {}, 0, {}, progress).gradients:
                self.vectors["weights"] += changes["weights"]
            if self.rule:
                self.target["weights"].lerp_(self.vectors["weights"], 0.1 if self.rule.period else self.rule.rate)
