"""The options that several algorithms with a stochastic policy share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from worker.algorithms.spec import (
    BaseOptions,
)
from worker.common.conversion import NotNegative, Positive, between
from worker.common.errors import InputError
from worker.common.flags import option
from worker.settings import Settings

if TYPE_CHECKING:
    from worker.envs.task import Task


@dataclass(kw_only=True)
class BatchOptions(BaseOptions):
    batch_size: Annotated[int, between(1, 10**6)] = option(
        256, "Steps per update. ACER counts rollout segments, and REINFORCE episodes."
    )


@dataclass(kw_only=True)
class GaussianOptions(BaseOptions):
    initial_std: Positive = option(
        1.0, "A Gaussian policy's first standard deviation. A bounded action's range is 2.", fixed=True
    )


@dataclass(kw_only=True)
class ValueLossOptions(BaseOptions):
    value_coef: NotNegative = option(0.25, "Weight of the squared value error.")


@dataclass(kw_only=True)
class CriticOptions(BaseOptions):
    separate_critic: bool = option(False, "The critic shares no layer with the policy.", fixed=True)


@dataclass(kw_only=True)
class ActorCriticOptions(CriticOptions, ValueLossOptions):
    entropy_coef: NotNegative = option(0.01, "Weight of the entropy bonus.")

    def check(self, settings: Settings, task: Task) -> None:
        if self.separate_critic and settings.has_lstm:
            raise InputError("--separate-critic: the critic needs the LSTM's memory. Use --no-separate-critic.")
