"""How an algorithm describes itself to general code, without torch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from worker.config.settings import Settings
    from worker.envs.task import Task


class Actions(StrEnum):
    """What an environment asks of an algorithm."""

    DISCRETE = "Discrete actions"
    BOX = "Box actions"
    UNBOUNDED = "unbounded Box actions"
    COMPOUND = "compound actions"
    """Several choices, or choices with numbers. An algorithm without it gets a small product as one choice."""
    AGENTS = "several agents"
    ROUTES = "routes"
    MOVES = "two-player games"


PLAIN_ACTIONS = (Actions.DISCRETE, Actions.BOX, Actions.UNBOUNDED)
ANY_ACTIONS = (*PLAIN_ACTIONS, Actions.COMPOUND)
OPTIMISER_FLAGS = {"optimizer", "lr", "lr_schedule", "decay", "decay_step", "betas", "alpha", "momentum"}
OPTIMISER_FLAGS |= {"optimizer_eps", "weight_decay", "shared", "max_grad_norm"}
LEARNER_FLAGS = OPTIMISER_FLAGS | {"t_max", "update_freq", "gamma", "reward_scale", "novelty_bonus"}


@dataclass(frozen=True)
class Options:
    """Flags that belong to some algorithms. Each field of a subclass becomes an attribute of `Settings`."""

    @staticmethod
    def suited_defaults(task: Task, length: int) -> dict[str, Any]:
        """For a run of `length` steps, where the environment's family has no fixed defaults."""
        return {}

    @staticmethod
    def check(settings: Settings, task: Task) -> None:
        """Raises `InputError` for values that cannot work together."""

    @staticmethod
    def replay_bytes(settings: Settings, task: Task, steps: int) -> dict[str, int]:
        """What its buffers hold after that many global `steps`, by the flags that size it."""
        return {}

    @staticmethod
    def working_bytes(settings: Settings, task: Task, weights: int) -> dict[str, int]:
        """A lower bound on what else the algorithm holds, with a network of that many `weights`.

        Raises `InputError` if they are more than it takes.
        """
        return {}


@dataclass(frozen=True)
class AlgorithmSpec:
    path: str
    """Where its `Learner` or `Rounds` class is, as module:Name."""
    actions: tuple[Actions, ...]
    options: tuple[type[Options], ...] = ()
    reads: set[str] = field(default_factory=set)
    """The general flags that it reads, of those that some other algorithm ignores."""
    defaults: dict[str, Any] = field(default_factory=dict)
    suited_defaults: Callable[[Settings, Task], dict[str, Any]] = lambda settings, task: {}
    """Those that depend on the kind of task. They win over `defaults`, and never apply on Collect."""
    companions: dict[str, str] = field(default_factory=dict)
    """Giving the first flag drops the suited default of the second, which would change what the first means."""
    usual_steps: int = 500_000
    """The default length of a run, on a task without large images."""
    models: tuple[str, ...] = ()
    """The values of --model that only it can train."""
    is_recurrent: bool = True
    is_exportable: bool = True
    keeps_rollouts: bool = True
    plans: bool = False
    uses_evaluator: bool = False
    has_learner: bool = False
    """Its workers only act, for one more process that learns."""

    @property
    def option_names(self) -> list[str]:
        return [each.name for options in self.options for each in fields(options)]

    @property
    def flags(self) -> set[str]:
        return self.reads | set(self.option_names)
