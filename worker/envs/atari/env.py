"""Atari games through ale-py's vector environment."""

import importlib.util
import re
from typing import Annotated, Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from worker.common.conversion import Fraction, between, convert
from worker.common.errors import InputError, suggestion
from worker.settings import Settings

PREPROCESSING = {
    "frameskip": 4,
    "repeat_action_probability": 0.25,
    "img_height": 84,
    "img_width": 84,
    "grayscale": True,
    "stack_num": 4,
    "maxpool": True,
    "noop_max": 30,
    "use_fire_reset": True,
}
"""A launch writes these into its --env-arg settings, so that no later default can change a saved run."""

# ale-py has more, but those change what an episode is or how a batch steps. It checks few of the values itself.
_ARGUMENTS = {
    "frameskip": Annotated[int, between(1, 1000)],
    "repeat_action_probability": Fraction,
    "img_height": Annotated[int, between(1, 1000)],
    "img_width": Annotated[int, between(1, 1000)],
    "grayscale": bool,
    "stack_num": Annotated[int, between(1, 1000)],
    "maxpool": bool,
    "noop_max": Annotated[int, between(0, 1000)],
    "use_fire_reset": bool,
    "full_action_space": bool,
    "continuous": bool,
    "continuous_action_threshold": Fraction,
    "num_threads": Annotated[int, between(0, 1024)],
}
_FRAMES_PER_GAME = 108_000
_LARGEST_INT32 = 2**31 - 1
_OLDER_ID = re.compile(r"(\w+?)(?:NoFrameskip|Deterministic)?-v[04]")


def game_of(env_id: str) -> str | None:
    """The ROM behind an id such as ALE/Pong-v5, or None for an environment that is not Atari."""
    env_id = env_id.removeprefix("ale_py:")
    older = None if env_id in gym.registry and not _is_ale(env_id) else _OLDER_ID.fullmatch(env_id)
    if not (env_id.startswith("ALE/") or older):
        return None
    if importlib.util.find_spec("ale_py") is None:
        if older and not re.search("NoFrameskip|Deterministic", env_id):
            return None
        raise InputError(f'{env_id} needs the atari extra. In a clone of launch, run: pip install ".[atari]"')
    importlib.import_module("ale_py")
    if older:
        if (current := f"ALE/{older[1]}-v5") not in gym.registry:
            return None
        sticky = " --env-arg repeat_action_probability=0" if env_id.endswith("v4") else ""
        raise InputError(f"{env_id} is replaced by: -e {current}{sticky}")
    if env_id not in gym.registry:
        raise InputError(f"--env-id: there is no Atari game {env_id!r}.{suggestion(env_id, gym.registry)}")
    return gym.registry[env_id].kwargs["game"]


def make_vector(game: str, count: int, settings: Settings, arguments: dict[str, Any]) -> VectorEnv:
    """Episodes are whole games with raw rewards. Clipping for learning happens later."""
    from ale_py import ALEInterface, LoggerMode
    from ale_py.vector_env import AtariVectorEnv

    if settings.wrapper or settings.remotes:
        raise InputError("Atari takes neither --wrapper nor --remotes. Set its preprocessing with --env-arg.")
    ALEInterface.setLoggerMode(LoggerMode.Error)
    arguments = checked(arguments)
    frames = min(settings.max_episode_length * arguments["frameskip"], _LARGEST_INT32) or _FRAMES_PER_GAME
    return AtariVectorEnv(
        game, count, reward_clipping=False, episodic_life=False, max_num_frames_per_episode=frames, **arguments
    )


class Game(gym.Env):
    """One game by itself."""

    def __init__(self, game: str, settings: Settings, arguments: dict[str, Any]) -> None:
        self._batch = make_vector(game, 1, settings, arguments)
        self.observation_space = self._batch.single_observation_space
        self.action_space = self._batch.single_action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return self._batch.reset(seed=seed and seed % _LARGEST_INT32)[0][0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, _ = self._batch.step(np.array([action]))
        return observation[0], reward[0], terminated[0], truncated[0], {}


class WatchedGame(Game):
    """The vector environment cannot render, so a twin with full-size colour frames makes the same moves."""

    def __init__(self, game: str, settings: Settings, arguments: dict[str, Any]) -> None:
        super().__init__(game, settings, arguments)
        self._twin = Game(game, settings, arguments | {"grayscale": False, "img_height": 210, "img_width": 160})
        self.metadata = {"render_fps": 60 / checked(arguments)["frameskip"]}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._frames = self._twin.reset(seed=seed)[0]
        return super().reset(seed=seed)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._frames = self._twin.step(action)[0]
        return super().step(action)

    def render(self) -> Any:
        return self._frames[-1]


def checked(arguments: dict[str, Any]) -> dict[str, Any]:
    """With the defaults filled in."""
    values = PREPROCESSING | {"num_threads": 1}
    for name, value in arguments.items():
        if name not in _ARGUMENTS:
            raise InputError(f"--env-arg: Atari takes no {name}, only {', '.join(_ARGUMENTS)}")
        try:
            values[name] = convert(_ARGUMENTS[name], value)
        except InputError as error:
            raise InputError(f"--env-arg {name}: {error}") from None
    return values


def _is_ale(env_id: str) -> bool:
    return str(gym.registry[env_id].entry_point).startswith("ale_py")
