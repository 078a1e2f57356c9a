"""The config of VPN with the paper's network or the map network."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from worker.algorithms.parts.value_options import ActionValueOptions
from worker.algorithms.spec import AlgorithmSpec
from worker.algorithms.vpn.plan_options import MOST_EXPANSIONS, PlanOptions
from worker.common.action_kinds import Actions
from worker.common.conversion import Count
from worker.common.errors import InputError
from worker.common.flags import option
from worker.settings import Settings

if TYPE_CHECKING:
    from worker.envs.task import Task


@dataclass(kw_only=True)
class PaperVPNOptions(PlanOptions, ActionValueOptions):
    buf: Count = option(0, "Random-policy steps, over all workers, for the outcome model.")
    overlap: bool = option(False, "Unroll from every observed state. Without it, a step is in one unroll only.")
    chance_nodes: bool = option(
        False, "MAP predicts every outcome of an option with its probability, not only one.", fixed=True
    )

    def check(self, settings: Settings, task: Task) -> None:
        super().check(settings, task)
        if self.chance_nodes and settings.model != "MAP":
            raise InputError("--chance-nodes: only -mo MAP has them")

    def expansions(self, branch: tuple[int, ...], task: Task) -> int:
        total, states = 0, 1
        for kept in branch:
            total += states * task.action_size
            states = min(states * min(kept, task.action_size), self.beam or MOST_EXPANSIONS)
        return total

    def replay_bytes(self, settings: Settings, task: Task, steps: int) -> dict[str, int]:
        return {"--buf": self.buf * task.observation_bytes}

    def weights_of_core(self, task: Task, channels: int, width: int) -> int:
        """Its model maps a state to the next, for each action."""
        return super().weights_of_core(task, channels, width) + task.action_size * width**2


PAPER_VPN = AlgorithmSpec(
    "worker.algorithms.vpn.paper.learner:PaperVPN",
    (Actions.DISCRETE,),
    PaperVPNOptions,
    defaults={"core": "paper"},
    models=("MAP",),
)
