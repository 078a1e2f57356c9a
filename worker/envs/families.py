"""The table of environment families."""

import functools
import pkgutil

from worker.config.catalogue import ALGORITHMS
from worker.config.settings import Settings
from worker.envs.family import Family
from worker.envs.task import Task

_PATHS = (
    "collect.family:Collect",
    "mtsp.family:Mtsp",
    "games.family:BoardGames",
    "atari.family:Atari",
    "minigrid.family:MiniGrid",
    "minatar.family:MinAtar",
    "pettingzoo.family:PettingZoo",
)


@functools.cache
def families() -> list[type[Family]]:
    return [*(pkgutil.resolve_name(f"worker.envs.{path}") for path in _PATHS), Family]


def family_of(settings: Settings) -> Family:
    return next(family for family in families() if family.takes(settings))(settings)


def able_algorithms(family: Family, task: Task) -> list[str]:
    return [name for name, spec in ALGORITHMS.items() if family.actions(task.seen_by(spec)) in spec.actions]
