"""sweep.json: all that a user asked of a sweep, and the flags that follow from it for each trial."""

import contextlib
import itertools
import json
import math
import os
import random
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Self

from launch.sweeps.axes import PRESET, SEED, Axis, read_axes
from launch.sweeps.flags import PLACE, Limits, Search, take_flags
from launch.sweeps.folder import SweepFolder
from worker.common.errors import InputError
from worker.common.files import write_atomically
from worker.config.flags import FLAGS, layered, parse_values
from worker.config.presets import over_preset
from worker.run.manifest import Manifest
from worker.settings import Settings

FORMAT = 2
_OF_THE_TASK = ("env_id", "config", "env_arg", "wrapper", "max_episode_length", "eval_env_arg", "eval_max_steps")

Values = dict[str, str]
"""By the name of each axis."""


def configuration_of(values: Values) -> Values:
    return {name: value for name, value in values.items() if name != SEED}


def describe(values: Values) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


@dataclass(frozen=True)
class SweepDefinition:
    search: Search
    limits: Limits
    place: dict[str, Any]
    typed: dict[str, Any]
    """The settings typed for all trials."""
    preset: str | None
    presets: dict[str, dict[str, Any]]
    """What each preset held at the start, since its file may change."""
    directory: str
    replay_bytes: int = 0
    """What a trial's replay memory may grow to, long after its start."""
    processes: dict[str, Any] = field(default_factory=dict)
    """The most workers and servers of any trial, for those that leave them to the task's defaults."""
    vpn_tasks: tuple[str, ...] = ()
    """Their trials get VPN unless they name an algorithm, as it was their default when the sweep began."""

    @cached_property
    def axes(self) -> list[Axis]:
        return read_axes(self.search.grid, self.search.range)

    @property
    def seeds(self) -> list[Values]:
        """What each configuration is joined with to make its trials."""
        return [{SEED: seed} for axis in self.axes if axis.name == SEED for seed in axis.choices] or [{}]

    @property
    def gpus(self) -> tuple[int, ...]:
        return self.place.get("gpu", ())

    @property
    def population(self) -> int:
        return self.search.samples or 0

    @property
    def total(self) -> int:
        if self.search.pbt:
            return self.population * math.ceil(self.given_for({})["max_step"] / self.search.pbt)
        if self.search.samples:
            return self.search.samples * len(self.seeds)
        return math.prod(len(axis.choices) for axis in self.axes)

    @cached_property
    def grid(self) -> list[Values]:
        """Every trial, in the order of starting. Empty if the trials are sampled."""
        if self.search.samples:
            return []
        names = [axis.name for axis in self.axes]
        points = [dict(zip(names, each, strict=True)) for each in itertools.product(*(a.choices for a in self.axes))]
        if self.search.shuffle:
            # Of the generator's methods, only random() is sure to give the same numbers in every Python.
            generator = random.Random(self.search.search_seed)
            points.sort(key=lambda _: generator.random())
        return points

    def preset_of(self, values: Values) -> str | None:
        return values.get(PRESET, self.preset)

    def typed_for(self, values: Values) -> dict[str, Any]:
        """A trial's settings, without those of its preset."""
        swept = [axis for axis in self.axes if axis.name in values and axis.setting != PRESET]
        typed = layered(self.typed, *({axis.setting: axis.parse(values[axis.name])} for axis in swept))
        given = self.presets.get(self.preset_of(values) or "", {}) | typed
        return typed | ({"alg": "VPN"} if "alg" not in given and given.get("env_id") in self.vpn_tasks else {})

    def task_of(self, values: Values) -> tuple[str, ...]:
        """It is equal for the trials whose scores can be set against each other."""
        preset = self.presets.get(self.preset_of(values) or "", {})
        swept = (values.get(axis.name) for axis in self.axes if axis.setting in _OF_THE_TASK)
        return tuple(map(repr, (*swept, *(preset.get(name) for name in _OF_THE_TASK if name not in self.typed))))

    def given_for(self, values: Values) -> dict[str, Any]:
        """Preset < typed < swept."""
        given = over_preset(self.presets.get(self.preset_of(values) or "", {}), self.typed_for(values))
        return {name: value for name, value in given.items() if name not in ("log", *PLACE)}

    def write(self, folder: SweepFolder) -> None:
        text = json.dumps({"format": FORMAT} | asdict(self), indent=2)
        write_atomically(folder.sweep_json, os.fsencode(text + "\n"))

    @classmethod
    def read(cls, folder: SweepFolder) -> Self:
        try:
            stored = json.loads(folder.sweep_json.read_bytes())
            if stored["format"] not in range(1, FORMAT + 1):
                raise InputError(f"it has format {stored['format']}, and this version reads {FORMAT}. Upgrade launch.")
            search, limits = take_flags(Search, stored["search"]), take_flags(Limits, stored["limits"])
            _refuse_unknown({*stored["search"], *stored["limits"]})
            presets = {name: _settings(values) for name, values in stored["presets"].items()}
            place, typed = _settings(stored["place"]), _settings(stored["typed"])
            needs = stored["replay_bytes"], _settings(stored.get("processes", {}))
            vpn_tasks = _tasks_begun_with_vpn(folder) if stored["format"] == 1 else stored["vpn_tasks"]
            return cls(
                search, limits, place, typed, stored["preset"], presets, stored["directory"], *needs, tuple(vpn_tasks)
            )
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            cause = error if isinstance(error, InputError) else repr(error)
            raise InputError(f"cannot read {folder.sweep_json}: {cause}") from None


def _tasks_begun_with_vpn(folder: SweepFolder) -> list[str]:
    """In format 1, VPN got every task that it could handle. The trials of one task must all have the same."""
    tasks = set()
    for path in folder.path.glob("trial-*/run.json"):
        with contextlib.suppress(InputError):  # One damaged trial must not close the sweep.
            settings = Manifest.load(path).settings
            tasks |= {settings.env_id} if settings.alg == "VPN" else set()
    return sorted(tasks - {Settings.env_id})  # It is still Collect's default.


def _settings(stored: dict[str, Any]) -> dict[str, Any]:
    _refuse_unknown(stored.keys() - FLAGS.keys())
    return parse_values(stored)


def _refuse_unknown(names: set[str]) -> None:
    if names:
        raise InputError(f"a newer version of launch wrote the setting {min(names)!r}. Upgrade launch.")
