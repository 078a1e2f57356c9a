"""The options that several algorithms share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from worker.common.errors import InputError
from worker.config.algorithm_spec import Options
from worker.config.flags import Group
from worker.config.parsers import BELOW_ONE, FRACTION, NOT_NEGATIVE, POSITIVE, boolean, choice, count, number

if TYPE_CHECKING:
    from worker.config.settings import Settings
    from worker.envs.task import Task


ASYNCHRONOUS = {"num_workers": 2, "betas": (0.5, 0.99)}
"""For a small network. More workers add stale gradients faster than speed, and staleness acts like momentum."""
_SMALL_SCREEN = {
    "activation": "relu",
    "t_max": 4,
    "ld": 0.7,
    "action_gap": 0.6,
    "lr": 5e-4,
    "betas": (0.9, 0.99),
}
_MOST_BUFFER_BYTES = 500_000_000
_BYTES_OF_AN_OUTCOME = 9

_actor_critic, _values, _replay = Group("Actor-critics"), Group("Q and VPN"), Group("Replay and batches")


def fitting_steps(task: Task, wanted: int) -> int:
    """The default size of a buffer."""
    return min(wanted, _MOST_BUFFER_BYTES // task.observation_bytes)


def settling_schedule(settings: Settings, shape: str = "linear") -> str:
    """The last checkpoint is only reliably good if the rate has fallen, which needs a run with an end."""
    return shape if settings.max_step or settings.max_time else "exponential"


@dataclass(frozen=True)
class ValueLoss(Options):
    value_coef: float = _actor_critic(0.25, NOT_NEGATIVE, "Weight of an actor-critic's squared value error.")


@dataclass(frozen=True)
class EntropyBonus(Options):
    entropy_coef: float = _actor_critic(0.01, NOT_NEGATIVE, "Weight of the entropy bonus.")


@dataclass(frozen=True)
class SeparateCritic(Options):
    separate_critic: bool = _actor_critic(False, boolean, "The critic shares no layer with the policy.", fixed=True)

    @staticmethod
    def check(settings: Settings, task: Task) -> None:
        if settings.separate_critic and settings.model == "LSTM":
            raise InputError("--separate-critic: the critic needs the LSTM's memory. Use --no-separate-critic.")


@dataclass(frozen=True)
class ReturnScaling(Options):
    normalize_rewards: bool = Group("Learning")(
        False, boolean, "Divide rewards by the running standard deviation of the discounted return.", fixed=True
    )


@dataclass(frozen=True)
class Gaussian(Options):
    initial_std: float = _actor_critic(
        1.0, POSITIVE, "A Gaussian policy's first standard deviation. A bounded action's range is 2.", fixed=True
    )


ACTOR_CRITIC = (ValueLoss, EntropyBonus, SeparateCritic, ReturnScaling)


def actor_critic_defaults(settings: Settings, task: Task) -> dict[str, Any]:
    """Inputs and returns near 1, and on vectors a critic of its own. Convolutions and LSTMs cost too much for two."""
    defaults = {"normalize_rewards": True, "lr_schedule": settling_schedule(settings)}
    if task.actions.numbers:  # Wider noise is mostly clipped, and then drives the means to the bounds.
        defaults["initial_std"] = 0.5
    if task.has_image:
        return defaults | {"activation": "relu", "h_dim": settings.h_dim or (128,)}
    separate = settings.model == "MLP"
    return defaults | {"separate_critic": separate, "h_dim": (64, 64), "activation": "tanh"}


def policy_gradient_defaults(settings: Settings, task: Task) -> dict[str, Any]:
    """For one step per rollout. Scaled advantages are small, and the usual entropy bonus would drown them."""
    defaults = actor_critic_defaults(settings, task) | {"num_envs": 16, "t_max": 16}
    if task.has_image:
        return defaults | {"ld": 0.95, "entropy_coef": 0.001, "bfloat16": task.has_large_image}
    defaults |= {"h_dim": (128, 128), "ld": 0.9, "entropy_coef": 0.0001, "optimizer": "muon", "betas": (0.5, 0.99)}
    return defaults | ({} if task.actions.numbers else {"lr": 2e-3, "gamma": 0.995})


@dataclass(frozen=True)
class ActionValues(Options):
    sync: int = _values(10_000, count(0), "Global steps between target network copies. 0 uses none.", short="-s")
    eps: float = _values(0.05, FRACTION, "Final share of random actions.")
    eps_step: int = _values(1_000_000, count(0), "Global steps over which ε falls from 1 to --eps.")
    eps_spread: float = _values(
        0.0, NOT_NEGATIVE, "Some of a worker's environments end at a lower ε, down to --eps to the power of 1 + X."
    )
    action_gap: float = _values(
        0.0, BELOW_ONE, "Lower an action's target by this share of its gap to the best, which widens the gaps."
    )

    @staticmethod
    def suited_defaults(task: Task, length: int) -> dict[str, Any]:
        return {"eps_step": length // 10, "sync": min(max(length // 200, 100), 10_000)}


@dataclass(frozen=True)
class Core(Options):
    core: str = _values(
        "paper",
        choice("paper", "general"),
        "The layers after the encoder: paper or general.",
        metavar="NAME",
        fixed=True,
    )
    core_layers: int = _values(
        3, count(1, 64), "Convolutions in the general core's dynamics, and in its value.", fixed=True
    )
    flat_dim: int = _values(
        0, count(0, 4096), "Width of a dense layer from all the planes to the general core's summary.", fixed=True
    )

    @staticmethod
    def check(settings: Settings, task: Task) -> None:
        if settings.core == "general" and settings.model == "MAP":
            raise InputError("--core: -mo MAP has a core of its own. Leave one of the two out.")


def is_small_screen(settings: Settings, task: Task) -> bool:
    """A small image that dense layers sum up. Without them the state keeps its planes, which suits a maze."""
    return task.has_image and not task.has_large_image and bool(settings.h_dim)


def action_value_defaults(settings: Settings, task: Task) -> dict[str, Any]:
    """The general core's normalised layers need no target network."""
    defaults = {"core": "general", "normalize_rewards": True, "lr_schedule": settling_schedule(settings)}
    defaults |= {"sync": 0, "num_envs": 32, "t_max": 8, "ld": 0.8}
    if task.has_image:
        defaults["action_gap"] = 0.9
    elif not task.is_tabular:  # There, widened gaps lock in the first route that is found.
        defaults |= {"action_gap": 0.7, "lr_schedule": settling_schedule(settings, "cosine")}
    if task.has_large_image:
        return defaults | {"dim": 256}
    defaults |= ASYNCHRONOUS | {"optimizer": "muon"}
    if task.has_image:
        return defaults | (_SMALL_SCREEN if is_small_screen(settings, task) else {})
    # A high ε keeps failures in sight, and a low one finds the rewards that take many right actions in a row.
    return defaults | {"eps": 0.3, "eps_spread": 3.0, "ld": 0.9, "h_dim": (64,)}


@dataclass(frozen=True)
class Batches(Options):
    batch_size: int = _replay(
        256, count(1, 10**6), "Steps per update. ACER counts rollout segments, and REINFORCE episodes."
    )


@dataclass(frozen=True)
class Buffer(Options):
    buffer_size: int = _replay(100_000, count(1), "Steps in each worker's memory, or in AlphaZero's pool.")

    @staticmethod
    def suited_defaults(task: Task, length: int) -> dict[str, Any]:
        return {"buffer_size": fitting_steps(task, Buffer.buffer_size)}


@dataclass(frozen=True)
class Replay(Options):
    learning_starts: int = _replay(1000, count(0), "Steps that the workers gather between them before replay starts.")
    replay_ratio: float = _replay(1.0, number(0, 1000, above=True), "Updates from replay per rollout.")
    tau: float = _replay(
        0.005, number(0, 1, above=True), "Share of the way to the weights that the target network moves per update."
    )

    @staticmethod
    def replay_bytes(settings: Settings, task: Task, steps: int) -> dict[str, int]:
        # A step is stored with the observation that it led to, which in a segment is mostly the next step's own.
        copies = 1 + 1 / settings.t_max if task.is_discrete else 2
        step = int(copies * task.observation_bytes) + 4 * task.action_size + _BYTES_OF_AN_OUTCOME
        return {"--buffer-size, which is per worker": min(settings.num_workers * settings.buffer_size, steps) * step}
