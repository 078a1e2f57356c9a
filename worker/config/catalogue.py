"""The built-in algorithms, described without importing them or torch."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Actions(StrEnum):
    """What an environment asks of an algorithm."""

    DISCRETE = "Discrete actions"
    BOX = "Box actions"
    UNBOUNDED = "unbounded Box actions"
    ROUTES = "masked actions"
    MOVES = "two-player games"


@dataclass(frozen=True)
class Entry:
    path: str
    """Where its `Learner` or `Rounds` class is, as module:Name."""
    actions: tuple[Actions, ...]
    flags: set[str]
    """The settings that it reads, of those that some other algorithm ignores."""
    defaults: dict[str, Any] = field(default_factory=dict)
    usual_steps: int = 500_000
    """The default length of a run, on a task without large images."""
    recurrent: bool = True

    @property
    def plans(self) -> bool:
        return "branch" in self.flags


_OPTIMISER = {"optimizer", "lr", "lr_schedule", "decay", "decay_step", "betas", "alpha", "momentum"}
_OPTIMISER |= {"optimizer_eps", "weight_decay", "shared", "max_grad_norm"}
_LEARNER = _OPTIMISER | {"t_max", "update_freq", "gamma", "reward_scale"}
_VALUES = _LEARNER | {"ld", "dim", "sync", "eps", "eps_step"}
_REPLAY = _LEARNER | {"buffer_size", "batch_size", "learning_starts", "replay_ratio", "tau"}
_SELF_PLAY = {"simulations", "eval_simulations", "puct", "root_noise", "sampled_moves", "games", "train_steps"}
_PLAIN = (Actions.DISCRETE, Actions.BOX, Actions.UNBOUNDED)

ALGORITHMS = {
    "A3C": Entry("worker.algorithms.a3c.learner:A3C", _PLAIN, _LEARNER | {"ld", "value_coef", "entropy_coef"}),
    "Q": Entry("worker.algorithms.q.learner:Q", (Actions.DISCRETE,), _VALUES),
    "VPN": Entry(
        "worker.algorithms.vpn.learner:VPN",
        (Actions.DISCRETE,),
        _VALUES | {"outcome_coef", "prediction_step", "branch", "eval_branch", "buf"},
    ),
    "ACER": Entry(
        "worker.algorithms.acer.learner:ACER",
        (Actions.DISCRETE,),
        _REPLAY | {"ld", "value_coef", "entropy_coef", "truncation", "trust_region"},
        {"replay_ratio": 4.0, "batch_size": 16, "tau": 0.01},
    ),
    "SAC": Entry(
        "worker.algorithms.sac.learner:SAC",
        (Actions.BOX,),
        _REPLAY | {"dim"},
        {"t_max": 1, "num_envs": 2},
        usual_steps=100_000,
        recurrent=False,
    ),
    "NES": Entry(
        "worker.algorithms.evolution.nes:NES",
        _PLAIN,
        _OPTIMISER | {"pop_size", "pop_episodes", "sigma", "noise", "fitness"},
        {"lr": 0.03, "num_envs": 16},
        usual_steps=5_000_000,
    ),
    "CMAES": Entry(
        "worker.algorithms.evolution.cmaes:CMAES",
        _PLAIN,
        {"pop_size", "pop_episodes", "sigma"},
        {"h_dim": (16,), "sigma": 0.5, "num_envs": 16},
        usual_steps=5_000_000,
    ),
    "REINFORCE": Entry(
        "worker.algorithms.reinforce.learner:REINFORCE",
        (*_PLAIN, Actions.ROUTES),
        _OPTIMISER | {"dim", "batch_size", "baseline_freq", "baseline_episodes"},
        {"optimizer": "adamw", "lr_schedule": "step", "num_envs": 128},
        usual_steps=20_000_000,
    ),
    "AlphaZero": Entry(
        "worker.algorithms.alphazero.learner:AlphaZero",
        (Actions.MOVES,),
        _OPTIMISER | _SELF_PLAY | {"dim", "ld", "value_coef", "buffer_size", "batch_size"},
        {"optimizer": "adamw", "value_coef": 1.0, "num_envs": 32},
        usual_steps=2_000_000,
        recurrent=False,
    ),
}
PARTICULAR_FLAGS = set[str]().union(*(algorithm.flags for algorithm in ALGORITHMS.values()))


def entry(name: str) -> Entry:
    """A user's own algorithm is trusted to refuse what it cannot handle."""
    return ALGORITHMS.get(name) or Entry(name, _PLAIN, set())
