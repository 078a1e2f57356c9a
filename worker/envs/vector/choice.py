"""The quickest way of stepping a batch that still gives the task."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv, VectorEnv

from worker.common.errors import InputError
from worker.envs.attributes import Settable
from worker.envs.guard import Guard
from worker.envs.make import accepts, creator, make_single, names, users_wrappers, wrapped
from worker.envs.vector.processes import InProcesses
from worker.envs.vector.stand_ins import make_stand_in
from worker.envs.vector.users import adapted
from worker.settings import Settings

_AS_THEY_ARE = ("gymnasium.envs.", "worker.envs.")
_OTHER_TASKS = ("gymnasium.envs.phys2d.",)
"""Whenever one of their environments resets, all others lose a step."""


def make_vector(
    spec: EnvSpec, arguments: dict[str, Any], settings: Settings, count: int, wrap: Callable[[gym.Env], gym.Env]
) -> VectorEnv:
    if spec.entry_point is None:
        return _only_form(spec, arguments, settings, count)
    if not _needs_singles(settings):
        if settings.simulator != "envpool" and (envs := registered_form(spec, arguments, settings, count)):
            return envs
        # One environment alone gains nothing, and most processes make one only to learn of the task.
        if count > 1 and settings.simulator != "vector" and (envs := make_stand_in(spec, settings, count)):
            return envs

    def make(instance: int, *outer: Callable[[gym.Env], gym.Env]) -> gym.Env:
        env = make_single(spec, copy.deepcopy(arguments), settings)
        return wrapped(env, wrap, partial(Guard, settings=settings, instance=instance), *outer)

    if settings.env_processes:
        makers = [partial(make, instance, Settable) for instance in range(count)]
        return InProcesses(makers, settings, is_uneven=not settings.lockstep)
    with ExitStack() as cleanup:
        singles = [cleanup.enter_context(make(instance)) for instance in range(count)]
        envs = SyncVectorEnv([iter(singles).__next__] * count, copy=False)
        cleanup.pop_all()
    return envs


def registered_form(spec: EnvSpec, arguments: dict[str, Any], settings: Settings, count: int) -> VectorEnv | None:
    """The vector form, if it can stand in for that many single environments."""
    entry_point = spec.vector_entry_point
    if not entry_point or str(entry_point).startswith(_OTHER_TASKS) or _lacking(spec, arguments):
        return None
    if settings.simulator != "vector" and not all(names(entry_point, name) for name in _additions(spec, arguments)):
        return None
    envs = _made(spec, arguments, count)
    if "autoreset_mode" in envs.metadata and envs.num_envs == count:
        return envs if str(entry_point).startswith(_AS_THEY_ARE) else adapted(envs, settings.env_id)
    envs.close()
    return None


def _needs_singles(settings: Settings) -> bool:
    is_asked = settings.simulator == "plain" or settings.env_processes
    return bool(is_asked or settings.wrapper or settings.action_mask != "none" or settings.options.get("relabel"))


def _only_form(spec: EnvSpec, arguments: dict[str, Any], settings: Settings, count: int) -> VectorEnv:
    """It keeps its own size if it takes none, and the user's wrappers go around the whole batch."""
    if lacking := _lacking(spec, arguments):
        raise InputError(f"--env-id: the vector environment {settings.env_id} takes no {lacking}")
    return adapted(wrapped(_made(spec, arguments, count), *users_wrappers(settings)), settings.env_id)


def _additions(spec: EnvSpec, arguments: dict[str, Any]) -> list[str]:
    """To the arguments that it is registered with. A vector form has no TimeLimit around it."""
    return [*(["max_episode_steps"] if spec.max_episode_steps else []), *arguments]


def _lacking(spec: EnvSpec, arguments: dict[str, Any]) -> str | None:
    """What the vector form cannot be given."""
    wanted = *spec.kwargs, *_additions(spec, arguments)
    lacking = (name for name in wanted if not accepts(spec.vector_entry_point, name))
    return "additional_wrappers" if spec.additional_wrappers else next(lacking, None)


def _made(spec: EnvSpec, arguments: dict[str, Any], count: int) -> VectorEnv:
    entry_point = spec.vector_entry_point
    limit = {"max_episode_steps": spec.max_episode_steps} if spec.max_episode_steps else {}
    size = {"num_envs": count} if accepts(entry_point, "num_envs") else {}
    envs = creator(entry_point)(**copy.deepcopy(size | limit | spec.kwargs | arguments))
    if not isinstance(envs, VectorEnv):
        raise InputError(f"--env-id: what takes num_envs must make a VectorEnv, and not a {type(envs).__name__}")
    return envs
