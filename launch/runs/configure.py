"""From what a user gave to checked settings: defaults < preset < typed flags."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from launch.runs.checks import check_settings
from launch.backends import slurm
from launch.backends.placement import HOME, shares, total_slots, with_home_named
from launch.views.terminal import err
from worker.envs.defaults import suited_defaults
from worker.envs.atari import env as atari
from worker.envs.batch import task_of
from worker.envs.collect.config import read_config
from worker.envs.make import env_arguments, is_collect
from worker.envs.task import Task
from worker.common.errors import InputError
from worker.config.flags import long_flag
from worker.config.settings import FLAGS, Settings, parse_value, show_value


def new_settings(given: dict[str, Any]) -> Settings:
    settings = _with_environment_recorded(Settings(**given, directory=str(Path.cwd())), given)
    task = open_environment(settings)
    defaults = suited_defaults(settings, task, given)
    settings = replace(settings, **{name: value for name, value in defaults.items() if name not in given})
    settings = _placed(settings, given)
    check_settings(settings, task)
    return settings


def resumed_settings(old: Settings, given: dict[str, Any]) -> Settings:
    for name, value in given.items():
        if FLAGS[name].fixed and value != getattr(old, name):
            raise InputError(
                f"{long_flag(name)} cannot change on a resume: the run was trained with "
                f"{show_value(getattr(old, name)) or 'none'}. "
                "Start a new run, with --init-from if the network is the same."
            )
    settings = _placed(replace(old, **given), given)
    check_settings(settings, open_environment(settings))
    return settings


def with_available_mode(settings: Settings, given: dict[str, Any]) -> Settings:
    if settings.mode != "tmux" or shutil.which("tmux"):
        return settings
    if "mode" in given:
        raise InputError("--mode: tmux is not installed. Install it, or use -m nohup.")
    err.print("tmux is not installed, so this run uses nohup.", style="yellow")
    return replace(settings, mode="nohup")


def open_environment(settings: Settings) -> Task:
    try:
        return task_of(settings)
    except InputError:
        raise
    except Exception as error:  # An environment is other people's code, and may raise anything.
        raise InputError(f"the environment {settings.env_id} cannot be made: {type(error).__name__}: {error}") from None


def check_spread(settings: Settings, hosts: Sequence[str]) -> None:
    if settings.num_ps == 0 and shares(settings, hosts).keys() != {HOME}:
        raise InputError("-ps 0 keeps the weights in one machine's memory. Across hosts, use -ps 1 or more.")


def _placed(settings: Settings, given: dict[str, Any]) -> Settings:
    """A resume may change engines. What only the earlier one used is then dropped."""
    if settings.mode == "slurm":
        if given.get("hosts"):
            raise InputError("--hosts is for ssh, and Slurm picks its own nodes. Use --nodes, or another --mode.")
        if given.get("sbatch") and slurm.allocation():
            raise InputError(f"--sbatch: nothing is submitted from inside the allocation of job {slurm.allocation()}")
        slurm.check_options(settings)
        if not slurm.allocation():
            check_spread(settings, slurm.stand_in_hosts(settings))
        return replace(settings, hosts=())
    for name in ("nodes", "sbatch", "auto_requeue"):
        if given.get(name):
            raise InputError(f"{long_flag(name)} is for -m slurm")
    slots = total_slots(settings.hosts)
    if slots and "hosts" in given and "num_workers" not in given:
        settings = replace(settings, num_workers=parse_value("num_workers", slots))
    if slots is not None and settings.num_workers > slots:
        raise InputError(f"--hosts: {settings.num_workers} workers need as many slots, and the hosts have {slots}")
    check_spread(settings, with_home_named(settings.hosts))
    return settings


def _with_environment_recorded(settings: Settings, given: dict[str, Any]) -> Settings:
    """Settings that no longer depend on a config file, or on the preprocessing defaults of this version."""
    if is_collect(settings):
        return replace(settings, collect=asdict(read_config(settings.config)))
    if "config" in given:
        raise InputError(f"--config is for Collect. Pass settings to {settings.env_id} with --env-arg.")
    if atari.is_atari(settings.env_id):
        arguments = atari.PREPROCESSING | env_arguments(settings)
        return replace(settings, env_arg=tuple(f"{key}={value!r}" for key, value in arguments.items()))
    return settings
