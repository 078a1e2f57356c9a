"""The options that Q, VPN and DQN share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from worker.algorithms.spec import (
    BaseOptions,
)
from worker.common.conversion import BelowOne, Count, Fraction, NotNegative
from worker.common.errors import InputError
from worker.common.flags import option
from worker.settings import Settings

if TYPE_CHECKING:
    from worker.envs.task import Task


@dataclass(kw_only=True)
class ExplorationOptions(BaseOptions):
    eps: Fraction = option(0.05, "Final share of random actions.")
    eps_step: Count = option(50_000, "Global steps over which ε falls from 1 to --eps.")
    eps_spread: NotNegative = option(
        0.0, "Some of a worker's environments end at a lower ε, down to --eps to the power of 1 + X."
    )

    def epsilon(self, step: int, rank: float = 0.0) -> float:
        """For the environment of that `rank`, from 0 to 1. As in Ape-X (Horgan et al., 2018), but most stay near ε."""
        final = self.eps ** (1 + self.eps_spread * rank**4)
        left = max(0.0, 1 - step / self.eps_step) if self.eps_step else 0.0
        return final + (1 - final) * left


@dataclass(kw_only=True)
class QLearningOptions(ExplorationOptions):
    sync: Count = option(
        0,
        "Global steps between target network copies. 0 uses none, or for DQN follows by --tau.",
        short="-s",
    )
    action_gap: BelowOne = option(
        0.0, "Lower an action's target by this share of its gap to the best, which widens the gaps."
    )


@dataclass(kw_only=True)
class CoreOptions(BaseOptions):
    core: Literal["paper", "general"] = option(
        "general", "The layers after the encoder: paper or general.", metavar="NAME", fixed=True
    )

    def check(self, settings: Settings, task: Task) -> None:
        if self.core == "general" and settings.model == "MAP":
            raise InputError("--core: -mo MAP has a core of its own. Leave one of the two out.")

    def weights_of_core(self, task: Task, channels: int, width: int) -> int:
        return 6 * 9 * channels**2 if self.core == "general" else 0


@dataclass(kw_only=True)
class ActionValueOptions(CoreOptions, QLearningOptions):
    """Of the algorithms that learn from each rollout once."""
