"""VPN's config."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from worker.algorithms.parts.replay_options import ReplayOptions
from worker.algorithms.parts.value_options import CoreOptions, ExplorationOptions
from worker.algorithms.spec import AlgorithmSpec
from worker.algorithms.vpn.plan_options import PlanOptions
from worker.common.action_kinds import Actions
from worker.common.errors import InputError
from worker.settings import Settings

if TYPE_CHECKING:
    from worker.envs.task import Task


@dataclass(kw_only=True)
class VPNOptions(PlanOptions, ReplayOptions, CoreOptions, ExplorationOptions):
    def check(self, settings: Settings, task: Task) -> None:
        super().check(settings, task)
        if self.core == "paper":
            raise InputError(f"--core: for the paper's, {settings.alg} must extend PaperVPN, and not VPN")

    def expansions(self, branch: tuple[int, ...], task: Task) -> int:
        lines = itertools.accumulate((min(kept, task.action_size) for kept in branch), operator.mul)
        return sum(min(each, self.beam or each) for each in lines)


def _variant(given: Mapping[str, Any], has_original_defaults: bool) -> str:
    core = given.get("core", "paper" if has_original_defaults else "general")
    return "PaperVPN" if core == "paper" or given.get("model") == "MAP" else ""


VPN = AlgorithmSpec(
    "worker.algorithms.vpn.learner:VPN",
    (Actions.DISCRETE,),
    VPNOptions,
    defaults={"branch": (4, 2), "prediction_step": 3, "consistency_coef": 4.0, "eps": 0.1}
    | {"replay_ratio": 4.0, "tau": 1.0, "num_envs": 32, "t_max": 8, "ld": 0.6},
    variant=_variant,
)
