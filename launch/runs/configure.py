"""From what a user gave to checked settings."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from launch.backends.modes import BACKENDS, backend_for
from launch.backends.placement import total_slots
from launch.runs.checks import check_family_flags, check_settings, open_environment
from launch.runs.inheritance import explaining, inherited_network, inherited_task, source_of
from launch.runs.listener import Listener
from launch.runs.own_options import base_algorithm, with_own_options
from worker.algorithms.catalogue import spec_of
from worker.algorithms.spec import NOT_FOR_ALL
from worker.common.errors import InputError
from worker.common.flags import flags_of, long_flag
from worker.config.defaults import FOLLOWING_THE_COUNTS, TURNED_OFF_BY, table_for
from worker.config.flags import FLAGS, layered, parse_value, parse_values, show_value
from worker.config.layers import Run
from worker.envs.families import family_of
from worker.envs.task import Task
from worker.settings import Settings


class Configured(NamedTuple):
    settings: Settings
    sources: dict[str, str]
    """Where each value came from, unless it was given or is the algorithm's own default."""


def new_settings(given: dict[str, Any], task: Task | None = None) -> Settings:
    return configure(given, task).settings


def configure(given: dict[str, Any], task: Task | None = None) -> Configured:
    """Without the `task`, it makes an environment to learn of it."""
    typed = parse_values(given)
    source = source_of(typed)
    settings = bare_settings(typed, source)
    family = family_of(settings)
    with explaining(typed, "env_id", "environment"):
        task = task or open_environment(settings)
    settings = settings.changed(alg=typed.get("alg") or (source.alg if source else family.default_algorithm))
    with explaining(typed, "alg", "algorithm"):
        settings = settings.changed(base_alg=base_algorithm(settings, typed, source))
    inherited = inherited_task(source, typed) | inherited_network(source, settings) if source else {}
    stored_network = inherited.pop("stored_network", {})
    given = with_own_options(settings, layered(inherited, typed), typed) | {
        "alg": settings.alg,
        "env_arg": settings.env_arg,
    }

    spec, name = spec_of(settings), settings.base_alg or settings.alg
    task = replace(task, joins_choices=spec.joins_choices)
    run = Run(task, name, spec, table_for(name, family, task, given), given)
    vars(run).update(by_hosts := _workers_by_hosts(given))  # Other defaults follow from it.
    # A user's encoder or algorithm may read any general flag, except those that only the training loop obeys.
    unread = (frozenset({"shared", "update_freq"}) if ":" in run.model + run.alg else NOT_FOR_ALL) - spec.reads
    settings = Settings(
        **{flag: getattr(run, flag) for flag in flags_of(Settings) if flag not in unread},
        options={flag: getattr(run, flag) for flag in flags_of(spec.options)},
        unread=unread,
        directory=settings.directory,
        collect=settings.collect,
        base_alg=settings.base_alg,
        joins_choices=spec.joins_choices,
        stored_network=stored_network,
    )
    kinds = run.kinds | ({} if "alg" in typed else {"alg": family.name})
    sources = {flag: f"the defaults for {kind}" for flag, kind in kinds.items()}
    sources |= dict.fromkeys(given.keys() & settings.options.keys() - typed.keys(), "--alg-arg")
    sources |= dict.fromkeys(inherited, "--init-from")
    return Configured(_checked(settings, task, typed), sources | dict.fromkeys(by_hosts, "--hosts"))


def bare_settings(typed: dict[str, Any], source: Settings | None) -> Settings:
    """Without any defaults, which is enough to make the environment. The `source` is that of --init-from."""
    settings = Settings.before_defaults(layered(inherited_task(source, typed), typed), directory=str(Path.cwd()))
    check_family_flags(settings, typed)
    if source and source.collect and not typed.keys() & {"env_id", "config"}:
        return settings.changed(collect=source.collect)  # Its file may be gone.
    return family_of(settings).recorded()


def resumed_settings(old: Settings, given: dict[str, Any]) -> Settings:
    given, values = parse_values(given), old.values
    for name, value in given.items():
        if FLAGS[name].fixed and value != values.get(name, value):
            raise InputError(
                f"{long_flag(name)} cannot change on a resume: the run was trained with "
                f"{show_value(values[name]) or 'none'}. "
                "Start a new run, with --init-from if the network is the same."
            )
    changes = with_own_options(old, layered({"alg_arg": old.alg_arg, "eval_env_arg": old.eval_env_arg}, given), given)
    changes |= _workers_by_hosts(given)
    changes |= {
        off: type(values[off])(0) for by, off in TURNED_OFF_BY.items() if by in given and off in values.keys() - changes
    }
    settings = old.changed(**{name: value for name, value in changes.items() if name in values})
    task = open_environment(settings)
    return _checked(settings.changed(**_following_defaults(old, changes, task)), task, given)


def _workers_by_hosts(given: dict[str, Any]) -> dict[str, int]:
    slots = total_slots(given.get("hosts", ()))
    return {"num_workers": parse_value("num_workers", slots)} if slots and "num_workers" not in given else {}


def _following_defaults(old: Settings, changes: dict[str, Any], task: Task) -> dict[str, Any]:
    """For other numbers of workers and environments, the new values of the settings that were at their defaults."""
    if not (counts := {key: changes[key] for key in changes.keys() & {"num_workers", "num_envs"}}):
        return {}
    name, values = old.base_alg or old.alg, old.values
    table = table_for(name, family_of(old), task, ())

    def without(settings: set[str], **changed: Any) -> Run:
        return Run(task, name, spec_of(old), table, {key: values[key] for key in values.keys() - settings} | changed)

    free = {
        key for key in FOLLOWING_THE_COUNTS & values.keys() - changes if getattr(without({key}), key) == values[key]
    }
    return {key: getattr(without(free, **counts), key) for key in free}


def with_available_mode(settings: Settings, given: dict[str, Any], listener: Listener) -> Settings:
    backend = backend_for(settings)
    if backend.is_installed():
        return settings
    if "mode" in given or not backend.fallback:
        raise InputError(f"--mode: {settings.mode} is not installed. Install it, or use -m {backend.fallback}.")
    listener.warn(f"{settings.mode} is not installed, so this run uses {backend.fallback}.")
    return settings.changed(mode=backend.fallback)


def _checked(settings: Settings, task: Task, given: dict[str, Any]) -> Settings:
    """A resume may change back ends. What only the earlier one used is then left unread."""
    backend = backend_for(settings)
    for mode, other in BACKENDS.items():
        for name in other.flags:
            if given.get(name) and name not in backend.flags:
                raise InputError(f"{long_flag(name)} is for -m {mode}")
    settings = backend.placed(given)
    check_settings(settings, task)
    return settings
