"""From what a user typed to a sweep whose trials can start."""

import contextlib
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from launch.backends.modes import BACKENDS
from launch.runs.checks import flag_warnings
from launch.runs.configure import new_settings, open_environment
from launch.runs.demo_checks import check_demos
from launch.runs.env_check import checked_configuration
from launch.runs.listener import Listener
from launch.runs.memory import replay_needs
from launch.sweeps.axes import PRESET, SEED, read_axes
from launch.sweeps.definition import SweepDefinition, Values, configuration_of, describe
from launch.sweeps.flags import MANY_MACHINES, MOST_TRIALS, PLACE, Limits, Search
from launch.sweeps.machine import free_gpu_memory
from launch.sweeps.trust import check_new
from worker.common.errors import InputError
from worker.common.files import real_path
from worker.common.flags import long_flag
from worker.config.flags import FLAGS
from worker.config.presets import read_preset
from worker.run.metric import Metric
from worker.settings import Settings

_MODES = [mode for mode, backend in BACKENDS.items() if not backend.is_scheduler]
_MOST_CHECKED = 200
_ENDINGS = ("max_step", "max_time", "stop_at", "target_score")
_OF_THE_ENVIRONMENT = ("env_id", "env_arg", "wrapper", "train_wrapper", "init_from", "demos")
_MOST_TRIED = 4
"""Of a sweep's environments, before it starts. Each trial tries its own."""


def new_sweep(
    preset: str | None, typed: dict[str, Any], search: Search, limits: Limits, listener: Listener, trust: bool = False
) -> SweepDefinition:
    swept = [name for axis in read_axes(search.grid, search.range) if axis.setting == PRESET for name in axis.choices]
    if swept and preset is not None:
        raise InputError("--preset is both set and swept")
    presets = {name: read_preset(name) for name in (swept if preset is None else [preset])}
    for given in (typed, *presets.values()):
        check_placement(given)
    if with_gpus := [name for name in swept if presets[name].get("gpu") and "gpu" not in typed]:
        raise InputError(f"{with_gpus[0]} sets --gpu, which cannot be swept. Pass --gpu to the sweep itself.")
    place = {name: value for name, value in (presets.get(preset or "", {}) | typed).items() if name in PLACE}
    for_trials = {name: value for name, value in typed.items() if name not in ("log", *PLACE)}
    sweep = SweepDefinition(search, limits, place, for_trials, preset, presets, str(Path.cwd()))
    _check_search(sweep)
    check_new(sweep, trust)
    trials = [(_checked(sweep, values), sweep.typed_for(values)) for values in _trials_to_check(sweep)]
    if len({Metric.of(settings) for settings, _ in trials}) > 1:
        raise InputError("--metric: the presets differ in it, and all trials are ranked by one metric")
    for settings, own in {settings.alg: (settings, own) for settings, own in trials}.values():
        for warning in flag_warnings(settings, own):
            listener.warn(warning)
    processes = {name: max(getattr(settings, name) for settings, _ in trials) for name in ("num_workers", "num_ps")}
    return replace(sweep, replay_bytes=max(_replay_bytes(settings) for settings, _ in trials), processes=processes)


def resumed_sweep(sweep: SweepDefinition, folder: Path, has_new_trials: bool, listener: Listener) -> SweepDefinition:
    """A trial that fails is never tried again, so a file or module that has gone missing must be noticed first."""
    if not Path(sweep.directory).is_dir():
        listener.warn(f"The sweep was started in {sweep.directory}, which is gone. Its trials start here.")
        sweep = replace(sweep, directory=str(Path.cwd()))
    if has_new_trials:
        with contextlib.chdir(sweep.directory):
            for values in _trials_to_check(sweep):
                _checked(sweep, values)
            check_networks(sweep, folder)
    return sweep


def check_placement(given: dict[str, Any]) -> None:
    for name, value in given.items():
        if name in MANY_MACHINES:
            raise InputError(f"{long_flag(name)}: a sweep runs on one machine")
        if name == "mode" and value not in _MODES:
            raise InputError(f"--mode {value}: a sweep runs on one machine. Use {', '.join(_MODES)}.")


def check_gpus(sweep: SweepDefinition) -> None:
    if sweep.gpus and (missing := set(sweep.gpus) - free_gpu_memory().keys()):
        raise InputError(f"--gpu: nvidia-smi lists no GPU {min(missing)}")


def check_networks(sweep: SweepDefinition, folder: Path) -> None:
    """A dry run leaves this out: a script may plan a sweep before the file of --init-from exists."""
    rehearsed, tried = set(), set[str]()
    for values in _trials_to_check(sweep):
        given = sweep.given_for(values)
        alg, model, source = (given.get(name, "") for name in ("alg", "model", "init_from"))
        if source and real_path(source).is_relative_to(folder):
            raise InputError(f"--init-from: the new sweep would overwrite {source}. Choose another folder with -l.")
        if (env := str([given.get(name) for name in _OF_THE_ENVIRONMENT])) not in tried and len(tried) < _MOST_TRIED:
            check_demos(checked_configuration(given | {"gpu": sweep.gpus[:1]}, Listener()).settings)
            tried.add(env)
        start = source or given.get("init_encoder")
        if (start or ":" in alg + model) and (alg, model, start) not in rehearsed:
            from launch.runs import network_checks  # Imports torch, which takes seconds.

            network_checks.check_network(new_settings(given))
            rehearsed.add((alg, model, start))


def _check_search(sweep: SweepDefinition) -> None:
    search = sweep.search
    if not sweep.axes:
        raise InputError("nothing is swept. Add --grid FLAG=A,B or --range FLAG=LOW:HIGH.")
    if search.range and not search.samples:
        raise InputError("--range needs --samples N, the number of configurations to try")
    if search.samples and search.shuffle:
        raise InputError("--shuffle is for a whole grid. Samples come in random order anyway.")
    if search.sampler != Search.sampler and not search.samples:
        raise InputError("--sampler needs --samples N, the number of configurations to try")
    if search.search_seed != Search.search_seed and not (search.samples or search.shuffle):
        raise InputError("--search-seed needs --shuffle or --samples")
    if search.pbt:
        _check_population(sweep)
    if sweep.total > MOST_TRIALS:
        raise InputError(f"that makes {sweep.total:,} trials. The limit is {MOST_TRIALS:,}.")
    possible = math.prod(axis.size for axis in sweep.axes if axis.name != SEED)
    if search.samples and search.samples > possible:
        raise InputError(f"--samples: there are only {possible:,.0f} configurations to choose from")
    for axis in sweep.axes:
        keys = [text.partition("=")[0] for text in sweep.typed.get(axis.setting, ())] if axis.key else []
        if axis.key in keys if axis.key else axis.setting in sweep.typed:
            raise InputError(f"--{axis.name} is both set and swept")


def _check_population(sweep: SweepDefinition) -> None:
    for axis in sweep.axes:
        if axis.setting in (PRESET, SEED, *_ENDINGS) or FLAGS[axis.setting].fixed:
            raise InputError(f"--pbt: {axis.name} cannot change while a run trains, so a population cannot vary it")
    given = sweep.given_for({})
    if sweep.population < 2:
        raise InputError("--pbt needs --samples N, the size of the population, which is at least 2")
    if sweep.search.sampler != Search.sampler:
        raise InputError("--sampler: a population starts from random values")
    if given.get("max_step", 0) <= (sweep.search.pbt or 0):
        raise InputError("--pbt needs a --max-step that is longer than its interval")
    if others := [name for name in _ENDINGS[1:] if sweep.typed.get(name)]:
        raise InputError(f"--pbt: {long_flag(others[0])} would end trials within a generation. Leave it out.")


def _trials_to_check(sweep: SweepDefinition) -> list[Values]:
    """Every configuration of a grid of usual size. Otherwise some, and each value and end of a range once."""
    axes = [axis for axis in sweep.axes if axis.name != SEED]
    first = {axis.name: axis.landmarks[0] for axis in axes}
    varied = [first | {axis.name: value} for axis in axes for value in axis.landmarks[:_MOST_CHECKED]]
    whole = list({describe(each): each for each in map(configuration_of, sweep.grid)}.values())
    return list({describe(each): each for each in [*whole[:_MOST_CHECKED], *varied]}.values()) or [{}]


def _checked(sweep: SweepDefinition, values: Values) -> Settings:
    try:
        settings = new_settings(sweep.given_for(values))
        if not (settings.max_step or settings.max_time):
            raise InputError("a trial must end, so it needs --max-step or --max-time")
    except InputError as error:
        raise InputError(f"with {describe(values)}: {error}" if values else str(error)) from None
    return settings


def _replay_bytes(settings: Settings) -> int:
    return sum(replay_needs(settings, open_environment(settings)).values())
