"""Finding and making environments through Gymnasium's registry."""

import copy
import inspect
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv

from worker.common.conversion import parse_as
from worker.common.errors import InputError, suggestion
from worker.common.imports import OUR_PACKAGES, describe_module, import_module, import_object
from worker.common.literals import assigned, call, with_variables
from worker.envs.extras import require_engine
from worker.envs.guard import NEW_API
from worker.envs.indices import own_index
from worker.settings import Settings


def first_remote(settings: Settings) -> str | None:
    """The address for everything but the workers, which each have their own."""
    return settings.remotes[0] if settings.remotes else None


def make_single(spec: EnvSpec, arguments: dict[str, Any], settings: Settings) -> gym.Env:
    wrappers = users_wrappers(settings)
    with ExitStack() as held:
        index = index_argument(spec.entry_point, arguments, settings, held)
        env = wrapped(gym.make(spec, disable_env_checker=True, **arguments, **index), *wrappers)
        return _Holding(env, held.pop_all()) if index else env


def index_argument(entry_point: Any, arguments: dict[str, Any], settings: Settings, held: ExitStack) -> dict[str, int]:
    """For an environment that takes one. The number is its own until `held` is closed."""
    is_wanted = "env_index" in _parameters(entry_point) and "env_index" not in arguments
    return {"env_index": held.enter_context(own_index(settings.log))} if is_wanted else {}


def users_wrappers(settings: Settings) -> list[Callable[[Any], Any]]:
    return [_wrapper(text, settings.directory) for text in settings.wrapper]


def wrapped(env: Any, *wrappers: Callable[[Any], Any]) -> Any:
    """If one of them fails, the environment is closed."""
    with ExitStack() as cleanup:
        cleanup.callback(env.close)
        for wrapper in wrappers:
            env = wrapper(env)
        cleanup.pop_all()
    return env


def env_arguments(settings: Settings) -> dict[str, Any]:
    try:
        return with_variables(assigned(settings.env_arg))
    except InputError as error:
        raise InputError(f"--env-arg: {error}") from None


class _Holding(gym.Wrapper):
    def __init__(self, env: gym.Env, held: ExitStack) -> None:
        super().__init__(env)
        self._held = held

    def close(self) -> None:
        with self._held:
            super().close()


def _wrapper(text: str, directory: str) -> Callable[[gym.Env], gym.Env]:
    path, arguments, keywords = parse_as("--wrapper", call, text)
    kind = import_object(path, directory)
    try:
        inspect.signature(kind).bind(None, *arguments, **keywords)
    except TypeError as error:
        raise InputError(f"--wrapper: {text}: {error}. Give its arguments as in {path}(KEY=VALUE).") from None
    return lambda env: kind(env, *copy.deepcopy(arguments), **copy.deepcopy(keywords))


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
        kind = import_object(settings.env_id, settings.directory)
        if issubclass(kind, VectorEnv) if isinstance(kind, type) else "num_envs" in _parameters(kind):
            return EnvSpec("Unregistered-v0", vector_entry_point=kind)
        if isinstance(kind, type) and not issubclass(kind, gym.Env):
            raise InputError(f"--env-id: {settings.env_id} must be a subclass of gymnasium.Env. {NEW_API}")
        return EnvSpec("Unregistered-v0", kind)
    spec = copy.copy(gym.registry[env_id])
    require_engine(spec)
    for kind in ("entry_point", "vector_entry_point"):
        # Gymnasium would look for "worker:Env" in our package, not in the user's worker.py.
        if (path := str(getattr(spec, kind))).partition(":")[0] in OUR_PACKAGES:
            setattr(spec, kind, import_object(path, settings.directory))
    return spec


def accepts(entry_point: Any, *arguments: str) -> bool:
    parameters = _parameters(entry_point)
    return set(arguments) <= parameters.keys() or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def names(entry_point: Any, name: str) -> bool:
    """Unlike `accepts`, it does not trust **kwargs to make use of an argument."""
    return name in _parameters(entry_point)


def creator(entry_point: Any) -> Callable[..., Any]:
    return entry_point if callable(entry_point) else load_env_creator(entry_point)


def _parameters(entry_point: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(creator(entry_point)).parameters
