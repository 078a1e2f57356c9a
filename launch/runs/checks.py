"""Refusing settings that cannot work together, before anything starts."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from launch.runs.memory import check_memory
from worker.algorithms.catalogue import ALL_SPECS, able_algorithms, built_in_options, spec_of
from worker.common.conversion import parse_as
from worker.common.errors import InputError
from worker.common.flags import long_flag
from worker.envs.batch import task_of
from worker.envs.extras import require_extra
from worker.envs.families import families, family_of
from worker.envs.task import Task
from worker.nets.geometry import convolutions_for
from worker.run.metric import INFO, Metric
from worker.settings import Settings
from worker.training.callbacks import check_callbacks


def check_settings(settings: Settings, task: Task) -> None:
    _check_network(settings, task)
    if settings.remotes and len(settings.remotes) != settings.num_workers:
        raise InputError(
            f"--remotes: {settings.num_workers} workers need as many addresses, not {len(settings.remotes)}"
        )
    if settings.lr_schedule in ("linear", "cooldown", "cosine") and not (settings.max_step or settings.max_time):
        raise InputError(f"--lr-schedule: {settings.lr_schedule} needs --max-step or --max-time")
    for tracker in settings.track:
        require_extra(tracker, f"--track {tracker}")
    _check_algorithm(settings, task)
    family_of(settings).check()
    if Metric.of(settings).key.startswith(INFO) and not (family_of(settings).is_checked or settings.wrapper):
        raise InputError(f"--metric: {settings.env_id} reports nothing in its info. Use return or length.")
    _check_variants(settings, task)
    check_callbacks(settings)
    check_memory(settings, task)


def check_family_flags(settings: Settings, given: dict[str, Any]) -> None:
    """Refuses what only another family of environments takes. A run's whole settings hold those at their defaults."""
    own = family_of(settings)
    for other in families():
        for name in other.flags:
            if name not in own.flags and given.get(name) not in (None, getattr(Settings, name)):
                advice = f"Pass settings to {settings.env_id} with --env-arg."
                raise InputError(f"{long_flag(name)} is for {other.name}. {advice}")
        if settings.model in other.models and settings.model not in own.models:
            raise InputError(f"--model: {settings.model} is for {other.name}")


def open_environment(settings: Settings) -> Task:
    try:
        return task_of(settings)
    except InputError:
        raise
    except Exception as error:  # An environment is other people's code, and may raise anything.
        raise InputError(f"the environment {settings.env_id} cannot be made: {type(error).__name__}: {error}") from None


def check_variant(variant: Settings, task: Task, flag: str) -> None:
    """That a network for the `task` can play it. It may have another number of agents."""
    other = parse_as(flag, open_environment, variant)
    if replace(other, agents=task.agents) != task:
        raise InputError(f"{flag}: it changes the observations or the actions, which the network depends on")


def flag_warnings(settings: Settings, given: Collection[str]) -> Iterator[str]:
    own = {text.partition("=")[0] for text in settings.alg_arg}
    for name in sorted(set(given) - settings.values.keys() - own):
        yield f"Warning: {settings.alg} ignores {long_flag(name)}."


def _check_network(settings: Settings, task: Task) -> None:
    lengths = {"--f-num": len(settings.f_num), "--f-size": len(settings.f_size), "--f-stride": len(settings.f_stride)}
    if len(settings.f_pad) > 1:
        lengths["--f-pad"] = len(settings.f_pad)
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{flag} has {length}" for flag, length in lengths.items())
        raise InputError(f"each convolution needs one value in each list, but {counts}")
    if not task.has_image and settings.model == "CNN":
        raise InputError(f"--model: CNN needs an image, and {settings.env_id} has none. Use MLP or LSTM.")
    convolutions_for(settings, task)


def _check_variants(settings: Settings, task: Task) -> None:
    if settings.train_wrapper:
        training = settings.for_training()
        parse_as("--train-wrapper", lambda family: family.check(), family_of(training))
        check_variant(training, task, "--train-wrapper")
    if settings.eval_env_arg:
        check_variant(settings.for_evaluation(), task, "--eval-env-arg")


def _check_algorithm(settings: Settings, task: Task) -> None:
    algorithm, actions = spec_of(settings), family_of(settings).actions(task)
    if actions not in algorithm.actions:
        able = " or ".join(able_algorithms(family_of(settings), task))
        raise InputError(f"--alg: {settings.alg} cannot handle the {actions} of {settings.env_id}. Use {able}.")
    owners = [name for name, other in ALL_SPECS.items() if settings.model in other.models]
    if owners and settings.model not in algorithm.models:
        raise InputError(f"--model: {settings.model} is for -a {' or '.join(owners).removeprefix('Paper')}")
    if settings.has_lstm and not algorithm.is_recurrent:
        raise InputError(f"--model: {settings.alg} learns from single steps, so it cannot train an LSTM")
    if settings.lstm and settings.model in ("MAP", "ATTENTION"):
        raise InputError(f"--lstm: -mo {settings.model} cannot be followed by an LSTM")
    built_in_options(settings).check(settings, task)
