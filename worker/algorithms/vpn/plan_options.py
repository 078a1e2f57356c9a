"""The options that both ways of training a VPN have."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from annotated_types import Len

from worker.algorithms.spec import BaseOptions
from worker.common.conversion import NotNegative, between
from worker.common.errors import InputError
from worker.common.flags import option
from worker.settings import Settings

if TYPE_CHECKING:
    from worker.envs.task import Task

MOST_EXPANSIONS = 100_000

Branch = Annotated[tuple[Annotated[int, between(1, 4096)], ...], Len(1, 64)]


@dataclass(kw_only=True)
class PlanOptions(BaseOptions, ABC):
    prediction_step: Annotated[int, between(1, 64)] = option(2, "Model steps that are unrolled in training.")
    branch: Branch = option((4,), "Actions kept at each level of a plan. The length is the depth.", affects_score=True)
    eval_branch: Branch | None = option(None, "The plan in evaluation, if not --branch.", affects_score=True)
    beam: Annotated[int, between(0, 4096)] = option(
        0, "Plan by beam search, with this many lines. 0 searches the whole tree.", affects_score=True
    )
    outcome_coef: NotNegative = option(1.0, "Weight of all losses but those of the values.")
    consistency_coef: NotNegative = option(
        1.0, "A further weight on the error of the next state, in the general core and in MAP."
    )

    @abstractmethod
    def expansions(self, branch: tuple[int, ...], task: Task) -> int:
        """How many steps of the model a plan takes."""

    def check(self, settings: Settings, task: Task) -> None:
        super().check(settings, task)
        for flag, branch in (("--branch", self.branch), ("--eval-branch", self.eval_branch or ())):
            if (expansions := self.expansions(branch, task)) > MOST_EXPANSIONS:
                raise InputError(
                    f"{flag}: {','.join(map(str, branch))} expands {expansions:,} nodes for every decision. "
                    f"The limit is {MOST_EXPANSIONS:,}."
                )
