"""The flags that only `launch sweep` has."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from worker.common.conversion import Fraction, PositiveCount, Text, between, parse_as
from worker.common.flags import Group, flags_of, long_flag
from worker.settings import PLACEMENT

MOST_TRIALS = 10_000
PLACE = ("mode", "session", "gpu")
"""The settings that a sweep keeps for itself, and that a resume may change."""
MANY_MACHINES = tuple(name for name in PLACEMENT if name not in (*PLACE, "transport", "tensorboard", "tb_port"))
"""The settings that a sweep refuses."""

_search, _pruning, _resources = Group("Search"), Group("Pruning"), Group("Resources")
Amount = Annotated[float, between(0, 1e6)]


# fmt: off
@dataclass(frozen=True)
class Search:
    """What decides the trials."""

    grid: tuple[Text, ...] = _search(
        (), "Values to try. Part lists by /, as in branch=4,4/2,2. May be repeated.", metavar="FLAG=A,B", repeated=True)
    shuffle: bool = _search(False, "Go through the grid in random order.")
    range: tuple[Text, ...] = _search(
        (), "A range to sample from. Add :log for a logarithmic one. May be repeated.",
        metavar="FLAG=LOW:HIGH", repeated=True)
    samples: Annotated[int, between(1, MOST_TRIALS)] | None = _search(
        None, "Sample this many configurations. Each runs once per swept seed.")
    sampler: Literal["tpe", "random"] = _search(
        "tpe", "tpe, which learns from earlier scores, or random.", metavar="NAME")
    pbt: PositiveCount | None = _search(
        None, "Train the --samples as a population. At this interval, the worst go on from the best.", metavar="STEPS")
    search_seed: Annotated[int, between(0, 2**32 - 1)] = _search(0, "Seed of the shuffle and of the sampler.")


@dataclass(frozen=True)
class Limits:
    """What decides when a trial starts and stops. A sweep can go on under other limits."""

    prune: bool = _pruning(True, "Stop trials that trail the rest.")
    grace: Fraction = _pruning(0.3, "Share of its length for which a trial is safe.")
    prune_margin: Fraction = _pruning(
        0.5, "Share of the others' median gain by which a trial may trail. 0 prunes at the median.")

    max_parallel: Annotated[int, between(1, 1024)] | None = _resources(
        None, "The most trials at once. Default: all that fit.")
    reserve_cpus: Amount = _resources(0.0, "Cores to leave idle.")
    reserve_memory: Amount = _resources(1.0, "Memory to leave free.", metavar="GB")
    reserve_gpu_memory: Amount = _resources(0.5, "Memory to leave free on each GPU.", metavar="GB")
    trial_cpus: Amount | None = _resources(
        None, "Cores that a trial needs. 0 ignores the load. Default: one per worker.")
    trial_memory: Amount | None = _resources(
        None, "Memory that a trial needs. Default: estimated, then measured.", metavar="GB")
    trial_gpu_memory: Amount | None = _resources(
        None, "GPU memory that a trial needs. Default: 1 for each worker, and 1 more.", metavar="GB")
    # fmt: on


Holder = TypeVar("Holder", Search, Limits)


def take_flags(holder: type[Holder], flags: dict[str, Any]) -> Holder:
    """Removes the holder's flags from `flags`, and checks those that are not None."""
    values = {}
    for name, flag in flags_of(holder).items():
        if (value := flags.pop(name, None)) is not None:
            values[name] = parse_as(long_flag(name), flag.parse, value)
    return holder(**values)
