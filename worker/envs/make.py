"""From settings to Gymnasium environments."""

import copy
import inspect
from contextlib import closing
from dataclasses import replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from worker import parsers
from worker.envs import atari
from worker.envs.collect.config import Config
from worker.envs.games.rules import PREFIX as GAME_PREFIX
from worker.errors import InputError, suggestion
from worker.imports import OUR_PACKAGES, import_module, import_object
from worker.settings import COLLECT, Settings

COLLECT_IDS = (COLLECT, "Collect-v0", "worker.envs:Collect-v0")
MTSP_IDS = ("mtsp", "MTSP-v0", "worker.envs:MTSP-v0")


def is_collect(settings: Settings) -> bool:
    return settings.env_id in COLLECT_IDS


def is_mtsp(settings: Settings) -> bool:
    return settings.env_id in MTSP_IDS


def is_game(settings: Settings) -> bool:
    return settings.env_id.startswith(GAME_PREFIX)


def first_remote(settings: Settings) -> str | None:
    """The address for everything but the workers, which each have their own."""
    return settings.remotes[0] if settings.remotes else None


def make_vector(settings: Settings, count: int, remote: str | None = None) -> VectorEnv:
    """`count` environments that reset on the step after their episode ends."""
    if game := atari.game_of(settings.env_id):
        return atari.make_vector(game, count, settings, env_arguments(settings))
    spec, arguments = find_spec(settings), _arguments(settings, remote)
    if spec.vector_entry_point and not settings.wrapper:
        limit: dict[str, Any] = (
            {"max_episode_steps": settings.max_episode_length} if settings.max_episode_length else {}
        )
        if _accepts(spec.vector_entry_point, *arguments, *limit):
            envs = gym.make_vec(spec, count, "vector_entry_point", **arguments | limit)
            if envs.metadata.get("autoreset_mode") == AutoresetMode.NEXT_STEP:
                return envs
            envs.close()
    makers = [lambda: make_single(settings, remote)] * count
    return SyncVectorEnv(makers, copy=False, autoreset_mode=AutoresetMode.NEXT_STEP)


def make_single(settings: Settings, remote: str | None = None, **extra: Any) -> gym.Env:
    env = gym.make(
        find_spec(settings),
        max_episode_steps=settings.max_episode_length or None,
        disable_env_checker=True,
        **_arguments(settings, remote) | extra,
    )
    for path in settings.wrapper:
        env = import_object(path, settings.directory)(env)
    return env


def make_watchable(settings: Settings, render_mode: str) -> gym.Env | None:
    """One environment that renders in that mode, if it can."""
    if game := atari.game_of(settings.env_id):
        return atari.WatchedGame(game, settings, env_arguments(settings)) if render_mode == "rgb_array" else None
    with closing(make_single(settings, first_remote(settings))) as env:
        if render_mode not in env.metadata.get("render_modes", ()):
            return None
    return make_single(settings, first_remote(settings), render_mode=render_mode)


def find_spec(settings: Settings) -> Any:
    if is_game(settings):
        return replace(gym.registry["OpenSpiel-v0"], kwargs={"game": settings.env_id})
    module, _, env_id = settings.env_id.rpartition(":")
    if module:
        import_module(module, settings.directory)
    env_id = {COLLECT: "Collect-v0", "mtsp": "MTSP-v0"}.get(env_id, env_id)
    if env_id not in gym.registry:
        hint = suggestion(env_id, [COLLECT, "mtsp", *gym.registry]) or " Name your own as module:Id-v0."
        raise InputError(f"--env-id: no environment is registered as {env_id!r}.{hint}")
    spec = copy.copy(gym.registry[env_id])
    for kind in ("entry_point", "vector_entry_point"):
        # Gymnasium would look for "worker:Env" in our package, not in the user's worker.py.
        if (path := str(getattr(spec, kind))).partition(":")[0] in OUR_PACKAGES:
            setattr(spec, kind, import_object(path, settings.directory))
    return spec


def env_arguments(settings: Settings) -> dict[str, Any]:
    pairs = (assignment.split("=", 1) for assignment in settings.env_arg)
    try:
        return {key: parsers.literal(value) for key, value in pairs}
    except InputError as error:
        raise InputError(f"--env-arg: {error}") from None


def _arguments(settings: Settings, remote: str | None) -> dict[str, Any]:
    arguments = env_arguments(settings)
    if is_collect(settings):
        if arguments:
            raise InputError("--env-arg: Collect takes none. Use --config and --gamma.")
        arguments = {"config": Config(**settings.collect), "gamma": settings.gamma}
    if remote is not None:
        if not _accepts(find_spec(settings).entry_point, "remote"):
            raise InputError(f"--remotes: the environment {settings.env_id} takes no remote= argument")
        arguments["remote"] = remote
    return arguments


def _accepts(entry_point: Any, *names: str) -> bool:
    creator = entry_point if callable(entry_point) else load_env_creator(entry_point)
    parameters = inspect.signature(creator).parameters
    return set(names) <= parameters.keys() or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
