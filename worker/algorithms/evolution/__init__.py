"""Evolution strategies: NES and CMA-ES."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from worker.common.errors import InputError
from worker.config.algorithm_spec import ANY_ACTIONS, OPTIMISER_FLAGS, AlgorithmSpec, Options
from worker.config.flags import Group
from worker.config.parsers import POSITIVE, choice, count

if TYPE_CHECKING:
    from worker.config.settings import Settings
    from worker.envs.task import Task


_MOST_NUMBERS_IN_A_GENERATION = 100_000_000
_BYTES_OF_A_CANDIDATES_WEIGHT = 64

_flag = Group("NES and CMAES")


@dataclass(frozen=True)
class Population(Options):
    pop_size: int = _flag(32, count(4, 100_000), "Candidates per generation.")
    pop_episodes: int = _flag(4, count(1, 65_536), "Episodes per candidate. It must divide --num-envs.")
    sigma: float = _flag(0.1, POSITIVE, "Standard deviation of the noise. CMAES starts from it and adapts it.")

    @staticmethod
    def check(settings: Settings, task: Task) -> None:
        if settings.num_envs % settings.pop_episodes:
            raise InputError(
                f"--num-envs: {settings.num_envs} is no multiple of --pop-episodes {settings.pop_episodes}"
            )


@dataclass(frozen=True)
class MirroredNoise(Options):
    noise: str = _flag(
        "gaussian",
        choice("gaussian", "layer"),
        "NES: gaussian, or layer to scale it by each layer's weights.",
        metavar="NAME",
    )
    fitness: str = _flag("rank", choice("rank", "raw"), "NES: rank, or the raw scores.", metavar="NAME")

    @staticmethod
    def check(settings: Settings, task: Task) -> None:
        if settings.pop_size % 2:
            raise InputError("--pop-size: NES tries noise in mirrored pairs, so it needs an even number")


@dataclass(frozen=True)
class Covariance(Options):
    @staticmethod
    def working_bytes(settings: Settings, task: Task, weights: int) -> dict[str, int]:
        """The chief holds every candidate, several times over and in double precision."""
        if (numbers := weights * settings.pop_size) > _MOST_NUMBERS_IN_A_GENERATION:
            raise InputError(
                f"--pop-size: {settings.pop_size:,} candidates of {weights:,} weights pass the limit of "
                f"{_MOST_NUMBERS_IN_A_GENERATION:,} numbers. Use a smaller network, or NES."
            )
        return {"--pop-size and the network's size": numbers * _BYTES_OF_A_CANDIDATES_WEIGHT}


NES = AlgorithmSpec(
    "worker.algorithms.evolution.nes:NES",
    ANY_ACTIONS,
    (Population, MirroredNoise),
    OPTIMISER_FLAGS,
    defaults={"lr": 0.03, "num_envs": 16},
    usual_steps=5_000_000,
    keeps_rollouts=False,
)
CMAES = AlgorithmSpec(
    "worker.algorithms.evolution.cmaes:CMAES",
    ANY_ACTIONS,
    (Population, Covariance),
    defaults={"h_dim": (16,), "sigma": 0.5, "num_envs": 16},
    usual_steps=5_000_000,
    keeps_rollouts=False,
)
