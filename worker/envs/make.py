"""Finding and making environments through Gymnasium's registry."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from worker.common.errors import InputError, suggestion
from worker.common.imports import OUR_PACKAGES, describe_module, import_module, import_object
from worker.config import parsers
from worker.config.settings import Settings
from worker.envs.extras import require_engine


def first_remote(settings: Settings) -> str | None:
    """The address for everything but the workers, which each have their own."""
    return settings.remotes[0] if settings.remotes else None


def make_single(spec: EnvSpec, arguments: dict[str, Any], settings: Settings) -> gym.Env:
    env = gym.make(spec, disable_env_checker=True, **arguments)
    for path in settings.wrapper:
        env = import_object(path, settings.directory)(env)
    return env


def make_vector(
    spec: EnvSpec, arguments: dict[str, Any], settings: Settings, count: int, wrap: Callable[[gym.Env], gym.Env]
) -> VectorEnv:
    if not settings.wrapper and (envs := _native_vector(spec, count, arguments)):
        return envs
    if spec.entry_point is None:
        raise InputError(
            f"--env-id: register an entry_point for {spec.id}. Its vector form is used only if it takes all the "
            "arguments, has no wrapper, and declares AutoresetMode.NEXT_STEP in its metadata."
        )
    makers = [lambda: _LearningInfo(wrap(make_single(spec, copy.deepcopy(arguments), settings)))] * count
    return SyncVectorEnv(makers, copy=False, autoreset_mode=AutoresetMode.NEXT_STEP)


def env_arguments(settings: Settings) -> dict[str, Any]:
    try:
        return parsers.assigned(settings.env_arg)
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
    if not accepts(spec.vector_entry_point, *spec.kwargs, *limit, *arguments):
        return None
    envs = gym.make_vec(spec, count, "vector_entry_point", **arguments)
    if envs.metadata.get("autoreset_mode") == AutoresetMode.NEXT_STEP:
        return envs
    envs.close()
    return None


def find_spec(settings: Settings) -> EnvSpec:
    module_name, _, env_id = settings.env_id.rpartition(":")
    module = import_module(module_name, settings.directory) if module_name else None
    if env_id not in gym.registry:
        hint = suggestion(env_id, gym.registry)
        if not module:
            raise InputError(
                f"--env-id: no environment is registered as {env_id!r}.{hint or ' Name your own as module:Id-v0.'}"
            )
        if not hasattr(module, env_id.partition(".")[0]):
            raise InputError(
                f"--env-id: {describe_module(module_name, module)} registers no {env_id!r}. "
                f"The name after the colon is a class, or an id that it gives to gymnasium.register.{hint}"
            )
        return EnvSpec("Unregistered-v0", import_object(settings.env_id, settings.directory))
    spec = copy.copy(gym.registry[env_id])
    require_engine(spec)
    for kind in ("entry_point", "vector_entry_point"):
        # Gymnasium would look for "worker:Env" in our package, not in the user's worker.py.
        if (path := str(getattr(spec, kind))).partition(":")[0] in OUR_PACKAGES:
            setattr(spec, kind, import_object(path, settings.directory))
    return spec


def accepts(entry_point: Any, *names: str) -> bool:
    creator = entry_point if callable(entry_point) else load_env_creator(entry_point)
    parameters = inspect.signature(creator).parameters
    return set(names) <= parameters.keys() or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
