"""The flags that only `launch sweep` has."""

from dataclasses import dataclass, fields
from typing import Any, TypeVar

from worker.config.flags import Group, long_flag
from worker.config.parsers import boolean, choice, count, number, parse_as, repeated, text
from worker.config.settings import PLACEMENT

MOST_TRIALS = 10_000
PLACE = ("mode", "session", "gpu")
"""The settings that a sweep keeps for itself, and that a resume may change."""
MANY_MACHINES = tuple(name for name in PLACEMENT if name not in (*PLACE, "transport", "tensorboard", "tb_port"))
"""The settings that a sweep refuses."""

_search, _pruning, _resources = Group("Search"), Group("Pruning"), Group("Resources")
_AMOUNT = number(0, 1e6)


# fmt: off
@dataclass(frozen=True)
class Search:
    """What decides the trials."""

    grid: tuple[str, ...] = _search(
        (), repeated(text), "Values to try. Part lists by /, as in branch=4,4/2,2. May be repeated.",
        metavar="FLAG=A,B", repeated=True)
    shuffle: bool = _search(False, boolean, "Go through the grid in random order.")
    range: tuple[str, ...] = _search(
        (), repeated(text), "A range to sample from. Add :log for a logarithmic one. May be repeated.",
        metavar="FLAG=LOW:HIGH", repeated=True)
    samples: int | None = _search(
        None, count(1, MOST_TRIALS), "Sample this many configurations. Each runs once per swept seed.", metavar="N")
    sampler: str = _search(
        "tpe", choice("tpe", "random"), "tpe, which learns from earlier scores, or random.", metavar="NAME")
    pbt: int | None = _search(
        None, count(1), "Train the --samples as a population. At this interval, the worst go on from the best.",
        metavar="STEPS")
    search_seed: int = _search(0, count(0, 2**32 - 1), "Seed of the shuffle and of the sampler.")


@dataclass(frozen=True)
class Limits:
    """What decides when a trial starts and stops. A sweep can go on under other limits."""

    prune: bool = _pruning(True, boolean, "Stop trials that trail the rest.")
    grace: float = _pruning(0.3, number(0, 1), "Share of its length for which a trial is safe.")
    prune_margin: float = _pruning(
        0.5, number(0, 1), "Share of the others' median gain by which a trial may trail. 0 prunes at the median.")

    max_parallel: int | None = _resources(
        None, count(1, 1024), "The most trials at once. Default: all that fit.", metavar="N")
    reserve_cpus: float = _resources(0.0, _AMOUNT, "Cores to leave idle.")
    reserve_memory: float = _resources(1.0, _AMOUNT, "Memory to leave free.", metavar="GB")
    reserve_gpu_memory: float = _resources(0.5, _AMOUNT, "Memory to leave free on each GPU.", metavar="GB")
    trial_cpus: float | None = _resources(
        None, _AMOUNT, "Cores that a trial needs. 0 ignores the load. Default: one per worker.", metavar="X")
    trial_memory: float | None = _resources(
        None, _AMOUNT, "Memory that a trial needs. Default: estimated, then measured.", metavar="GB")
    trial_gpu_memory: float | None = _resources(
        None, _AMOUNT, "GPU memory that a trial needs. Default: 1 for each worker, and 1 more.", metavar="GB")
    # fmt: on


Holder = TypeVar("Holder", Search, Limits)


def take_flags(holder: type[Holder], flags: dict[str, Any]) -> Holder:
    """Removes the holder's flags from `flags`, and checks those that are not None."""
    values = {}
    for field in fields(holder):
        if (value := flags.pop(field.name, None)) is not None:
            values[field.name] = parse_as(long_flag(field.name), field.metadata["flag"].parse, value)
    return holder(**values)
