"""From settings to Gymnasium environments."""

import copy
import inspect
from contextlib import closing
from dataclasses import replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from worker.common.errors import InputError, suggestion
from worker.common.imports import OUR_PACKAGES, describe_module, import_module, import_object
from worker.config import parsers
from worker.config.settings import COLLECT, Settings
from worker.envs.atari import env as atari
from worker.envs.collect.config import Config
from worker.envs.games.rules import PREFIX as GAME_PREFIX

COLLECT_IDS = (COLLECT, "Collect-v0", "worker.envs:Collect-v0")
MTSP_IDS = ("mtsp", "MTSP-v0", "worker.envs:MTSP-v0")
_SHORT_IDS = {COLLECT: "Collect-v0", "mtsp": "MTSP-v0"}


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
    spec = _find_spec(settings)
    if not settings.wrapper and (envs := _native_vector(spec, count, _arguments(settings, spec, remote))):
        return envs
    if spec.entry_point is None:
        raise InputError(
            f"--env-id: register an entry_point for {spec.id}. Its vector form is used only if it takes all the "
            "arguments, has no wrapper, and declares AutoresetMode.NEXT_STEP in its metadata."
        )
    makers = [lambda: _LearningInfo(make_single(settings, remote))] * count
    return SyncVectorEnv(makers, copy=False, autoreset_mode=AutoresetMode.NEXT_STEP)


def make_single(settings: Settings, remote: str | None = None, **extra: Any) -> gym.Env:
    spec = _find_spec(settings)
    env = gym.make(spec, disable_env_checker=True, **_arguments(settings, spec, remote) | extra)
    for path in settings.wrapper:
        env = import_object(path, settings.directory)(env)
    return env


def make_watchable(settings: Settings, render_mode: str) -> gym.Env | None:
    """One environment that renders in that mode, if it can."""
    if game := atari.game_of(settings.env_id):
        return atari.WatchedGame(game, settings, env_arguments(settings)) if render_mode == "rgb_array" else None
    if _find_spec(settings).entry_point is None:
        return None
    with closing(make_single(settings, first_remote(settings))) as env:
        if render_mode not in env.metadata.get("render_modes", ()):
            return None
    return make_single(settings, first_remote(settings), render_mode=render_mode)


def env_arguments(settings: Settings) -> dict[str, Any]:
    pairs = (assignment.split("=", 1) for assignment in settings.env_arg)
    try:
        return {key: parsers.literal(value) for key, value in pairs}
    except InputError as error:
        raise InputError(f"--env-arg: {error}") from None


class _LearningInfo(gym.Wrapper):
    """Keeps the info that learners read, as floats.

    Gymnasium batches each key in the type and shape of the first environment's value. An int there would cut off the
    others' fractions, and a value that does not fit would be an error.
    """

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(seed=seed, options=options)[0], {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        kept: dict[str, Any] = {key: float(info[key]) for key in ("duration", "discounted_reward") if key in info}
        return observation, reward, terminated, truncated, kept


def _native_vector(spec: EnvSpec, count: int, arguments: dict[str, Any]) -> VectorEnv | None:
    """The registered vector form, if it can stand in for that many single environments."""
    if not spec.vector_entry_point or spec.additional_wrappers:
        return None
    limit = ["max_episode_steps"] if spec.max_episode_steps else []  # make_vec passes it on, in place of a TimeLimit.
    if not _accepts(spec.vector_entry_point, *spec.kwargs, *limit, *arguments):
        return None
    envs = gym.make_vec(spec, count, "vector_entry_point", **arguments)
    if envs.metadata.get("autoreset_mode") == AutoresetMode.NEXT_STEP:
        return envs
    envs.close()
    return None


def _find_spec(settings: Settings) -> EnvSpec:
    if is_game(settings):
        return replace(gym.registry["OpenSpiel-v0"], kwargs={"game": settings.env_id})
    module_name, _, env_id = settings.env_id.rpartition(":")
    module = import_module(module_name, settings.directory) if module_name else None
    env_id = _SHORT_IDS.get(env_id, env_id)
    if env_id not in gym.registry:
        hint = suggestion(env_id, [*_SHORT_IDS, *gym.registry])
        if module:
            raise InputError(
                f"--env-id: {describe_module(module_name, module)} registers no {env_id!r}. "
                f"The name after the colon is an id that it gives to gymnasium.register.{hint}"
            )
        raise InputError(
            f"--env-id: no environment is registered as {env_id!r}.{hint or ' Name your own as module:Id-v0.'}"
        )
    spec = copy.copy(gym.registry[env_id])
    for kind in ("entry_point", "vector_entry_point"):
        # Gymnasium would look for "worker:Env" in our package, not in the user's worker.py.
        if (path := str(getattr(spec, kind))).partition(":")[0] in OUR_PACKAGES:
            setattr(spec, kind, import_object(path, settings.directory))
    return spec


def _arguments(settings: Settings, spec: EnvSpec, remote: str | None) -> dict[str, Any]:
    arguments = env_arguments(settings)
    if is_collect(settings):
        if arguments:
            raise InputError("--env-arg: Collect takes none. Use --config and --gamma.")
        arguments = {"config": Config(**settings.collect), "gamma": settings.gamma}
    if settings.max_episode_length:
        arguments["max_episode_steps"] = settings.max_episode_length
    if remote is not None:
        if not _accepts(spec.entry_point or spec.vector_entry_point, "remote"):
            raise InputError(f"--remotes: the environment {settings.env_id} takes no remote= argument")
        arguments["remote"] = remote
    return arguments


def _accepts(entry_point: Any, *names: str) -> bool:
    creator = entry_point if callable(entry_point) else load_env_creator(entry_point)
    parameters = inspect.signature(creator).parameters
    return set(names) <= parameters.keys() or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
