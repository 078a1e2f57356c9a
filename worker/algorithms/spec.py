"""How an algorithm describes itself to general code, without torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from worker.common.action_kinds import Actions
from worker.common.flags import flags_of
from worker.settings import OPTIMISER, Settings

if TYPE_CHECKING:  # Gymnasium is slow to import.
    from worker.envs.task import Task

PLAIN_ACTIONS = (Actions.DISCRETE, Actions.BOX, Actions.UNBOUNDED)
ANY_ACTIONS = (*PLAIN_ACTIONS, Actions.COMPOUND)
OPTIMISER_FLAGS = frozenset({*OPTIMISER, "shared", "max_grad_norm"})
LEARNER_FLAGS = OPTIMISER_FLAGS | {"t_max", "update_freq", "gamma", "reward_scale", "novelty_bonus"}
NOT_FOR_ALL = LEARNER_FLAGS | {"ld", "dim", "normalize_rewards", "opponent_pool"}
"""The general flags that some algorithms have no use for."""


@dataclass(kw_only=True)
class BaseOptions:
    """The base of a built-in algorithm's options. Each field that `option` declares is a flag."""

    def check(self, settings: Settings, task: Task) -> None:
        """Raises `InputError` for values that cannot work together."""

    def replay_bytes(self, settings: Settings, task: Task, steps: int) -> dict[str, int]:
        """What its buffers hold after that many global `steps`, by the flags that size it."""
        return {}

    def working_bytes(self, settings: Settings, task: Task, weights: int) -> dict[str, int]:
        """A lower bound on what else the algorithm holds, with a network of that many `weights`.

        Raises `InputError` if they are more than it takes.
        """
        return {}

    def weights_of_core(self, task: Task, channels: int, width: int) -> int:
        """Roughly those of its layers between the encoder and the heads, for states of that size."""
        return 0

    def processes(self) -> list[str]:
        """The names of those that compute beside the workers."""
        return []


@dataclass(frozen=True)
class AlgorithmSpec:
    path: str
    """Where its class is, as module:Name."""
    actions: tuple[Actions, ...]
    options: type[BaseOptions] = BaseOptions
    reads: frozenset[str] = NOT_FOR_ALL - {"opponent_pool"}
    """Those of `NOT_FOR_ALL` that it uses."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Its own values for general flags, and for options that it shares with other algorithms."""
    models: tuple[str, ...] = ()
    """The values of --model that only it can train."""
    is_recurrent: bool = True
    is_exportable: bool = True
    keeps_rollouts: bool = True
    variant: Callable[[Mapping[str, Any], bool], str] = lambda given, has_original_defaults: ""
    """From a new run's flags, the name of another built-in class that trains under this one's name, if any."""

    @property
    def flags(self) -> list[str]:
        """All that apply to it."""
        general = [name for name in flags_of(Settings) if name in self.reads or name not in NOT_FOR_ALL]
        return [*general, *flags_of(self.options)]

    @property
    def joins_choices(self) -> bool:
        return Actions.COMPOUND not in self.actions

    def default_of(self, name: str) -> Any:
        return self.defaults.get(name, getattr(self.options if name in flags_of(self.options) else Settings, name))

    def options_in(self, settings: Settings) -> BaseOptions:
        """An option that a stored run lacks has its default."""
        known = {each.name for each in fields(self.options)}
        return self.options(**{name: value for name, value in settings.options.items() if name in known})
