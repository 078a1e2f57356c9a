"""The Value Prediction Network."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from worker.algorithms.parts.options import (
    ActionValues,
    Core,
    ReturnScaling,
    action_value_defaults,
    fitting_steps,
    is_small_screen,
)
from worker.common.errors import InputError
from worker.config.algorithm_spec import LEARNER_FLAGS, Actions, AlgorithmSpec, Options
from worker.config.flags import Group
from worker.config.parsers import NOT_NEGATIVE, boolean, count, listed

if TYPE_CHECKING:
    from worker.config.settings import Settings
    from worker.envs.task import Task


MOST_EXPANSIONS = 100_000
_MOST_OPTION_HEADS = 64
_BRANCH = listed(count(1, 4096), 1, 64)

_flag = Group("VPN")


@dataclass(frozen=True)
class Planning(Options):
    prediction_step: int = _flag(3, count(1, 64), "Model steps that VPN unrolls in training.")
    branch: tuple[int, ...] = _flag(
        (4, 4, 4), _BRANCH, "Options kept at each level of VPN's plan. The length is the depth.", affects_score=True
    )
    eval_branch: tuple[int, ...] | None = _flag(
        None, _BRANCH, "VPN's plan in evaluation, if not --branch.", metavar="N,N", affects_score=True
    )
    beam: int = _flag(
        0, count(0, 4096), "Plan by beam search, with this many lines. 0 is the paper's search.", affects_score=True
    )
    buf: int = _flag(1_000_000, count(0), "Random-policy steps, over all workers, for VPN's outcome model.")
    outcome_coef: float = _flag(1.0, NOT_NEGATIVE, "Weight of all VPN's losses but that of the value.")
    consistency_coef: float = _flag(
        1.0, NOT_NEGATIVE, "A further weight on the error of the next state, in the general core and in MAP."
    )
    overlap: bool = _flag(True, boolean, "Unroll from every observed state. Without it, a step is in one unroll only.")
    option_heads: bool = _flag(
        False, boolean, "Each option has its own weights at the end of the general core's dynamics.", fixed=True
    )
    chance_nodes: bool = _flag(
        False, boolean, "MAP predicts every outcome of an option with its probability, not only one.", fixed=True
    )

    @staticmethod
    def suited_defaults(task: Task, length: int) -> dict[str, Any]:
        return {"buf": fitting_steps(task, length // 10)}

    @staticmethod
    def check(settings: Settings, task: Task) -> None:
        if settings.chance_nodes and settings.model != "MAP":
            raise InputError("--chance-nodes: only -mo MAP has them")
        if settings.option_heads and task.action_size > _MOST_OPTION_HEADS:
            raise InputError(
                f"--option-heads: the task has {task.action_size:,} actions. The limit is {_MOST_OPTION_HEADS}."
            )
        for flag, branch in (("--branch", settings.branch), ("--eval-branch", settings.eval_branch or ())):
            expansions, states = 0, 1
            for kept in branch:
                expansions += states * task.action_size
                states = min(states * min(kept, task.action_size), settings.beam or MOST_EXPANSIONS)
            if expansions > MOST_EXPANSIONS:
                raise InputError(
                    f"{flag}: {','.join(map(str, branch))} expands {expansions:,} nodes for every decision. "
                    f"The limit is {MOST_EXPANSIONS:,}."
                )

    @staticmethod
    def replay_bytes(settings: Settings, task: Task, steps: int) -> dict[str, int]:
        return {"--buf": settings.buf * task.observation_bytes}


def _suited_defaults(settings: Settings, task: Task) -> dict[str, Any]:
    """A plan of one step is the cheapest, and the only one that knows which actions are legal."""
    defaults = action_value_defaults(settings, task) | {"prediction_step": 2, "overlap": False, "buf": 0}
    consistency = 0.0 if is_small_screen(settings, task) else 4.0 if task.has_image else 10.0
    return defaults | {"branch": (4,), "consistency_coef": consistency}


VPN = AlgorithmSpec(
    "worker.algorithms.vpn.learner:VPN",
    (Actions.DISCRETE,),
    (ActionValues, Core, ReturnScaling, Planning),
    LEARNER_FLAGS | {"ld", "dim"},
    suited_defaults=_suited_defaults,
    companions={"eps": "eps_spread"},
    models=("MAP",),
    plans=True,
)
