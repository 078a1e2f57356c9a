"""The defaults for each kind of task. Later rows win, and the manual's pages on the algorithms say why.

A kind goes by the types of a task's spaces. Nothing may single out a task, as the sizes of its spaces would.
"""

import math
from collections.abc import Callable, Collection
from typing import Any

from worker.common.machine import cores
from worker.config.layers import Row, Run
from worker.envs.family import Family
from worker.envs.task import Task

ACTOR_CRITICS, POLICY_GRADIENTS = ("PPO", "IMPALA", "A3C", "ACER"), ("IMPALA", "A3C", "ACER")
VALUE_LEARNERS, EVOLUTION = ("Q", "PaperVPN"), ("NES", "CMAES")
FOLLOWING_THE_COUNTS = frozenset({"lr", "betas", "num_envs", "replay_ratio"})
"""A resume with another -w or --num-envs works these out again, if they were at their defaults."""
TURNED_OFF_BY = {"gamma": "endless_gamma", "ld": "ld_step", "eps": "eps_spread"}
"""So that a value which the user gives holds throughout."""
_MOST_WORKERS, _MOST_SERVERS, _WORKERS_PER_SERVER = 16, 4, 4
_MOST_BUFFER_BYTES = 500_000_000
_MOST_CELLS_ACROSS = 16


def _original_eval_freq(run: Run) -> int:
    """A short run gets more evaluations, but no more than their 2,000 episodes each are worth."""
    return 0 if run.max_time else min(250_000, max(10_000, run.max_step // 20 if run.max_step else 250_000))


ORIGINAL = Row(
    "the original's, on Collect",
    lambda run: True,
    {"num_workers": 16, "num_ps": 4, "max_step": 15_000_000, "eval_freq": _original_eval_freq, "eval_num": 2000}
    | {"gamma": 0.98, "lr": 1e-4, "centred": lambda run: run.model == "MAP", "core": "paper"}
    | {"sync": 10_000, "eps_step": 1_000_000, "prediction_step": 3, "overlap": True}
    | {"branch": (4, 4, 4), "buf": 1_000_000},
)


def table_for(algorithm: str, family: Family, task: Task, given: Collection[str]) -> list[Row]:
    if algorithm in family.original_algorithms:
        return [ORIGINAL]
    return [*_TABLE, Row(family.name, lambda run: True, family.defaults(task, given)), *_AFTER_THE_FAMILY]


def _length(run: Run) -> int:
    """In global steps. One step of an environment is as many of them as it has agents that act at once."""
    if "max_step" in run.given and run.max_step:
        return run.max_step
    return run.task.movers * (10_000_000 if run.task.has_large_image else run.spec.default_of("max_step"))


def _falling(shape: str) -> Callable[[Run], str]:
    """The last checkpoint is only reliably good if the learning rate has fallen, which needs a run with an end."""
    return lambda run: shape if run.max_step or run.max_time else "exponential"


def _rate(adams: float) -> Callable[[Run], float]:
    return lambda run: 4 * adams if run.optimizer == "muon" else adams


def _rate_under_staleness(adams: float) -> Callable[[Run], float]:
    """A gradient is as many updates old as there are other workers, so more of them need smaller updates."""
    return lambda run: _rate(adams)(run) * min(1, 2 / run.num_workers)


def _betas_under_staleness(run: Run) -> tuple[float, float]:
    return (0.9, 0.99) if run.num_workers == 1 else _ASYNCHRONOUS["betas"]


def _muons_weight_decay(decay: float) -> Callable[[Run], float]:
    return lambda run: decay if run.optimizer == "muon" else 0.0


def _one_worker(run: Run) -> int:
    """For a method that learns far less from each step once its gradients are stale."""
    return len(run.remotes) or 1


def _patch(run: Run) -> tuple[int]:
    """The side of the square of pixels that becomes one cell of VPN's state."""
    return (min(math.ceil(max(run.task.image_shape[1:]) / _MOST_CELLS_ACROSS), *run.task.image_shape[1:]),)


def _ppo_rollout(run: Run) -> int:
    """A round moves the policy only so far, so a short run needs short rounds."""
    return 2048 if _length(run) >= 50_000 else 1024 if _length(run) >= 25_000 else 512


def _ppo_environments(run: Run) -> int:
    """They follow from the batch, so that -w changes only who steps them."""
    length = 32 if run.task.takes_turns else 128  # A step holds only one move, and so needs more environments.
    environments = max(1, run.given.get("rollout_steps", run.spec.default_of("rollout_steps")) // length)
    return math.ceil(environments / (run.num_workers * run.task.movers))


def _fitting_buffer(run: Run, steps: int | None = None) -> int:
    copies = 1 + run.relabel if hasattr(run.spec.options, "relabel") else 1
    return min(steps or run.spec.default_of("buffer_size"), _MOST_BUFFER_BYTES // (copies * run.task.observation_bytes))


def _has_usual_convolutions(run: Run) -> bool:
    return not run.given.keys() & {"f_num", "f_size", "f_stride", "f_pad"}


def _gamma_of_agents(run: Run) -> float:
    """Values that reach far past the time limit are mostly guesses, and mislead the policy."""
    return round(min(0.99, max(0.9, 1 - 2.5 / run.task.time_limit)), 3) if run.task.time_limit else 0.99


_KINDS: dict[str, Callable[[Run], Any]] = {
    "any task": lambda run: True,
    "no image": lambda run: not run.task.has_image,
    "an image": lambda run: run.task.has_image,
    "a small image": lambda run: run.task.has_image and not run.task.has_large_image,
    "a small image, with the usual network": lambda run: _KINDS["a small image"](run) and _has_usual_convolutions(run),
    "a large image": lambda run: run.task.has_large_image,
    "no large image": lambda run: not run.task.has_large_image,
    "a large image, with the usual network": lambda run: run.task.has_large_image and _has_usual_convolutions(run),
    "one Discrete observation": lambda run: run.task.is_tabular,
    "a vector": lambda run: not (run.task.has_image or run.task.is_tabular),
    "no memory": lambda run: run.model == "MLP" and not run.lstm,
    "discrete actions": lambda run: not run.task.actions.numbers,
    "continuous actions": lambda run: run.task.actions.numbers,
    "goals": lambda run: run.task.goal_parts,
    "demonstrations": lambda run: run.given.get("demos"),
    "offline learning": lambda run: run.given.get("offline"),
    "several agents": lambda run: run.task.agents > 1,
    "turns": lambda run: run.task.takes_turns,
    "two sides": lambda run: run.two_sided,
}


def _row(algorithms: tuple[str, ...], *kinds: str, unless: tuple[str, ...] = (), **values: Any) -> Row:
    """For those `algorithms`, or else for all, on a task that is of all the `kinds`."""

    def applies(run: Run) -> bool:
        is_meant = run.name in algorithms if algorithms else run.name not in unless
        return is_meant and all(_KINDS[kind](run) for kind in kinds)

    return Row(" and ".join(kinds), applies, values)


# More workers add stale gradients faster than speed to a small network, and staleness acts like momentum.
_ASYNCHRONOUS: dict[str, Any] = {"num_workers": lambda run: len(run.remotes) or 2, "betas": (0.5, 0.99)}
ALL: tuple[str, ...] = ()

# fmt: off
_TABLE = [
    _row(ALL, "any task",
         num_workers=lambda run: len(run.remotes) or min(cores(), _MOST_WORKERS),
         max_step=lambda run: 0 if run.max_time else _length(run),
         eval_freq=lambda run: 0 if run.max_time else max(1, _length(run) // 20),
         eps_step=lambda run: _length(run) // 10,
         buffer_size=_fitting_buffer,
         normalize=lambda run: not run.init_encoder),
    _row(ALL, "no image", model="MLP"),
    _row(ALL, "a large image", num_ps=lambda run: min(math.ceil(run.num_workers / _WORKERS_PER_SERVER), _MOST_SERVERS)),
    _row(ALL, "a large image", unless=EVOLUTION, lr=2.5e-4),

    # Inputs and returns near 1, and on vectors a critic of its own. Convolutions and LSTMs cost too much for two.
    _row(ACTOR_CRITICS, "any task", normalize_rewards=True, lr_schedule=_falling("linear")),
    _row(ACTOR_CRITICS, "continuous actions", initial_std=0.5),
    _row(ACTOR_CRITICS, "an image", activation="relu", h_dim=(128,)),
    _row(ACTOR_CRITICS, "no image",
         separate_critic=lambda run: run.model == "MLP" and not run.lstm, h_dim=(64, 64), activation="tanh"),

    # One update for each rollout. Scaled advantages are small, and the usual entropy bonus would drown them.
    _row(POLICY_GRADIENTS, "any task", num_envs=16, t_max=16),
    _row(POLICY_GRADIENTS, "an image", ld=0.95, entropy_coef=0.001),
    _row(POLICY_GRADIENTS, "a large image", bfloat16=True),
    _row(POLICY_GRADIENTS, "no image",
         h_dim=(128, 128), ld=0.9, entropy_coef=0.0001, optimizer="muon", lr=_rate(1e-3), betas=(0.5, 0.99)),
    _row(POLICY_GRADIENTS, "no image", "discrete actions", lr=_rate(2e-3), gamma=0.995),
    _row(("A3C", "ACER"), "no image", **_ASYNCHRONOUS, replay_ratio=1.0),

    _row(("PPO",), "any task", num_envs=_ppo_environments),
    # One setting suits many tasks, because γ, λ and the learning rate adapt during the run.
    _row(("PPO",), "no image",
         update_epochs=10, value_coef=0.5, ld=0.88,
         endless_gamma=lambda run: 0.0 if "gamma" in run.given or run.task.agents > 1 else 0.999,
         ld_step=lambda run: 0 if "ld" in run.given else min(_length(run), 300_000),
         rollout_steps=_ppo_rollout, target_kl=lambda run: 0.02 * _ppo_rollout(run) / 2048),
    # A table of values soon has no bias, so long returns would only add noise. A memory needs them.
    _row(("PPO",), "one Discrete observation", "no memory", ld=0.6, ld_step=0),
    _row(("PPO",), "continuous actions", initial_std=0.6, entropy_coef=0.001),
    _row(("PPO",), "a large image", lr=5e-4, clip_range=0.1, bfloat16=True),
    # Self-play soon repeats a few games, and then fails in the positions that other opponents lead to.
    _row(("PPO",), "two sides", "turns", "discrete actions", entropy_coef=0.1),
    _row(("PPO",), "two sides", "a large image", opponent_pool=4),

    _row(VALUE_LEARNERS, "any task",
         normalize_rewards=True, lr_schedule=_falling("linear"), num_envs=32, t_max=8, ld=0.8),
    _row(VALUE_LEARNERS, "no large image", **_ASYNCHRONOUS, optimizer="muon", lr=_rate(1e-3)),
    _row(("PaperVPN",), "a large image", action_gap=0.9, dim=256),
    # A high ε keeps failures in sight, and a low one finds the rewards that take many right actions in a row.
    _row(VALUE_LEARNERS, "no image",
         eps=0.3, eps_spread=lambda run: 0.0 if "eps" in run.given else 3.0, ld=0.9, h_dim=(64,)),
    _row(VALUE_LEARNERS, "a vector", action_gap=0.7, lr_schedule=_falling("cosine")),
    # Widened gaps make Q slow to leave a poor policy, so it explores for longer. Under a mask, centring slows it.
    _row(("Q",), "a vector",
         eps=0.2, eps_step=lambda run: 3 * (_length(run) // 10), centre_advantages=lambda run: not run.task.is_masked,
         lr=_rate(5e-4), betas=(0.9, 0.99)),
    _row(("Q",), "a large image",
         dim=128, bfloat16=True, action_gap=0.6,
         optimizer="muon", lr=_rate_under_staleness(1e-3), weight_decay=_muons_weight_decay(0.02),
         betas=_betas_under_staleness),
    _row(("Q",), "one Discrete observation", ld=0.7),  # Long returns lock in the first route that is found.

    _row(("VPN",), "any task",
         normalize_rewards=True, lr_schedule=_falling("linear"), num_workers=_ASYNCHRONOUS["num_workers"],
         eps_spread=lambda run: 0.0 if "eps" in run.given else 3.0),
    _row(("VPN",), "no large image", num_workers=_one_worker, optimizer="muon", betas=_betas_under_staleness),
    _row(("VPN",), "no image", h_dim=(64,), lr=_rate_under_staleness(2.5e-3), weight_decay=_muons_weight_decay(0.05)),
    # Weights forget in 1 / (lr · decay) updates. At 1,000, a long run soon stops improving.
    _row(("VPN",), "a small image",
         lr=_rate_under_staleness(3e-3), weight_decay=_muons_weight_decay(0.04),
         buffer_size=lambda run: _fitting_buffer(run, 250_000)),
    _row(("VPN",), "a large image", dim=256),

    _row(("SAC",), "any task",
         num_workers=_ASYNCHRONOUS["num_workers"], dim=256, activation="relu", bfloat16=True, normalize_rewards=True,
         lr_schedule=_falling("cooldown")),
    _row(("SAC", "TD3"), "no image", separate_critic=lambda run: run.model == "MLP", h_dim=(256,)),
    _row(("SAC", "VPN"), "any task", learning_starts=lambda run: min(_length(run) // 4, 1000)),
    _row(("DQN", "TD3", "TD7"), "any task",
         num_workers=_ASYNCHRONOUS["num_workers"], learning_starts=lambda run: min(_length(run) // 20, 25_000)),
    _row(("DQN", "TD7"), "any task", lr_schedule=_falling("cosine")),
    _row(("TD3", "TD7"), "an image", h_dim=(256,)),
    # Sending a million weights to a server and back takes half as long as their update.
    _row(("TD7",), "any task", num_ps=lambda run: int(bool(run.hosts or run.nodes) or run.mode == "slurm")),
    # Updates are made one at a time, so a second worker would wait. Several environments share the cost of acting.
    _row(("TD7",), "any task",
         num_workers=_one_worker,
         num_envs=lambda run: 1 if run.remotes else math.ceil(4 / run.num_workers),
         replay_ratio=lambda run: float(min(run.num_envs * run.t_max, 1000))),
    _row(("DQN",), "no image", h_dim=(128,), num_workers=_one_worker),
    _row(("DQN",), "an image", num_envs=32),
    _row(("DQN",), "a large image", dim=512, bfloat16=True),

    _row(ALL, "goals", relabel=4),
    # Each step makes five rows to learn from, and a goal's value has far to travel.
    _row(("SAC",), "goals",
         num_envs=8, replay_ratio=2.0, n_step=5, tau=0.05, lr=2e-3, lr_schedule=_falling("linear"),
         buffer_size=lambda run: _fitting_buffer(run, 250_000)),
    _row(ALL, "demonstrations", learning_starts=0),
    # Under the 0.1 of TD7's paper, an actor leaves a small dataset for actions that its critics only guess at.
    _row(ALL, "demonstrations", "continuous actions", cloning_weight=2.0),
    _row(ALL, "offline learning",
         num_workers=1, num_envs=1, max_step=lambda run: 0 if run.max_time else 20_000, eval_freq=0),

    # The network of Mnih et al. (2015).
    _row(ALL, "a large image, with the usual network",
         f_num=(32, 64, 64), f_size=(8, 4, 3), f_stride=(4, 2, 1), f_pad=("VALID",)),
    _row(ALL, "a large image, with the usual network", unless=("CMAES", "Q"), h_dim=(512,)),
    # Muon's work grows with the square of this width.
    _row(("Q",), "a large image, with the usual network", h_dim=(256,)),
    _row(ALL, "several agents", gamma=_gamma_of_agents),
]
# A family's network is made for a policy. Action values need one whose state keeps its planes.
_AFTER_THE_FAMILY = [
    _row((*VALUE_LEARNERS, "VPN"), "a small image",
         h_dim=(), activation="relu", normalize=lambda run: not run.init_encoder, gamma=0.98),
    _row(VALUE_LEARNERS, "a small image",
         num_workers=_one_worker, num_envs=64, t_max=4, ld=0.7, action_gap=0.6,
         lr=_rate(2e-3), betas=(0.9, 0.99), weight_decay=_muons_weight_decay(0.02)),
    # A model can be almost exact only if each cell of its state stands for one cell of the grid.
    _row(("VPN",), "a small image, with the usual network",
         f_num=(16,), f_size=_patch, f_stride=_patch, f_pad=("SAME",)),
    # The state keeps its planes, whose maxima teach an event once for all cells.
    _row(("DQN",), "a small image", h_dim=(), lr=2e-3, double=False, bfloat16=True),
    _row(("DQN",), "a small image, with the usual network", f_num=(32, 32), f_size=(3, 3),
         f_stride=lambda run: (1, 1) if max(run.task.image_shape[1:]) <= 16 else (2, 1),
         f_pad=lambda run: ("VALID",) if min(run.task.image_shape[1:]) >= 8 else ("SAME",)),
]
# fmt: on
