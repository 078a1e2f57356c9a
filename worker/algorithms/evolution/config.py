"""The configs of NES and CMA-ES."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from worker.algorithms.spec import (
    ANY_ACTIONS,
    OPTIMISER_FLAGS,
    AlgorithmSpec,
    BaseOptions,
)
from worker.common.conversion import Positive, between
from worker.common.errors import InputError
from worker.common.flags import option
from worker.settings import Settings

if TYPE_CHECKING:
    from worker.envs.task import Task

_MOST_NUMBERS_IN_A_GENERATION = 100_000_000
_BYTES_OF_A_CANDIDATES_WEIGHT = 64


@dataclass(kw_only=True)
class PopulationOptions(BaseOptions):
    pop_size: Annotated[int, between(4, 100_000)] = option(32, "Candidates per generation.")
    pop_episodes: Annotated[int, between(1, 65_536)] = option(4, "Episodes per candidate. It must divide --num-envs.")
    sigma: Positive = option(0.1, "Standard deviation of the noise. CMAES starts from it and adapts it.")

    def check(self, settings: Settings, task: Task) -> None:
        if settings.num_envs % self.pop_episodes:
            raise InputError(f"--num-envs: {settings.num_envs} is no multiple of --pop-episodes {self.pop_episodes}")


@dataclass(kw_only=True)
class NESOptions(PopulationOptions):
    noise: Literal["gaussian", "layer"] = option(
        "gaussian", "gaussian, or layer to scale it by each layer's weights.", metavar="NAME"
    )
    fitness: Literal["rank", "raw"] = option("rank", "rank, or the raw scores.", metavar="NAME")

    def check(self, settings: Settings, task: Task) -> None:
        super().check(settings, task)
        if self.pop_size % 2:
            raise InputError("--pop-size: NES tries noise in mirrored pairs, so it needs an even number")


@dataclass(kw_only=True)
class CMAESOptions(PopulationOptions):
    def working_bytes(self, settings: Settings, task: Task, weights: int) -> dict[str, int]:
        """The chief holds every candidate, several times over and in double precision."""
        if (numbers := weights * self.pop_size) > _MOST_NUMBERS_IN_A_GENERATION:
            raise InputError(
                f"--pop-size: {self.pop_size:,} candidates of {weights:,} weights pass the limit of "
                f"{_MOST_NUMBERS_IN_A_GENERATION:,} numbers. Use a smaller network, or NES."
            )
        return {"--pop-size and the network's size": numbers * _BYTES_OF_A_CANDIDATES_WEIGHT}


NES = AlgorithmSpec(
    "worker.algorithms.evolution.nes:NES",
    ANY_ACTIONS,
    NESOptions,
    OPTIMISER_FLAGS,
    # Ranks bound the gradient anyway. With raw scores, a clip would hide the size of a rare penalty.
    defaults={"lr": 0.03, "num_envs": 16, "max_step": 5_000_000, "max_grad_norm": 1e9},
    keeps_rollouts=False,
)
CMAES = AlgorithmSpec(
    "worker.algorithms.evolution.cmaes:CMAES",
    ANY_ACTIONS,
    CMAESOptions,
    frozenset(),
    defaults={"h_dim": (16,), "sigma": 0.5, "num_envs": 16, "max_step": 5_000_000},
    keeps_rollouts=False,
)
