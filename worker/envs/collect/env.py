"""Collect as a Gymnasium environment: the native vector form, and the single form on top of it."""

from pathlib import Path
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from worker.envs.collect.config import DEFAULT_PATH, Config, read_config
from worker.envs.collect.generation import MazeSupply, check_room
from worker.envs.collect.mazes import Mazes
from worker.envs.collect.rules import take_options

Arrays = dict[str, np.ndarray]

_CELL_PIXELS = 24
_COLOURS = np.array([(245, 245, 240), (55, 60, 75), (40, 130, 230), (245, 170, 30)], np.uint8)


class CollectVectorEnv(VectorEnv):
    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.NEXT_STEP, "has_options": True}  # type: ignore[misc]
    mazes: Mazes

    def __init__(
        self,
        num_envs: int = 1,
        config: str | Path | Config = DEFAULT_PATH,
        gamma: float = 0.98,
        max_episode_steps: int | None = None,
    ) -> None:
        self.config = config if isinstance(config, Config) else read_config(config)
        check_room(self.config)
        self.num_envs, self.gamma = num_envs, gamma
        self._max_options = max_episode_steps or np.inf
        parts: dict[str, gym.Space] = {"grid": spaces.Box(0, 1, (3, *[self.config.size] * 2), np.uint8)}
        if self.config.remaining_time:
            parts["time"] = spaces.Box(0, 1, (1,), np.float32)
        self.single_observation_space = spaces.Dict(parts)
        self.single_action_space = spaces.Discrete(4)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._supply: MazeSupply | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Arrays, Arrays]:
        if seed is not None or self._supply is None:
            super().reset(seed=seed)
            # Two streams, so that the mazes do not depend on how much noise the policy's moves use up.
            maze_rng, self._noise = self.np_random.spawn(2)
            self._supply = MazeSupply(self.config, maze_rng, self.num_envs)
        if options and "layout" in options:
            self.mazes = Mazes.from_layout(options["layout"], self.config.size)[np.zeros(self.num_envs, int)]
        else:
            self.mazes = self._supply.take(self.num_envs)
        self._ended = np.zeros(self.num_envs, bool)
        self._options_taken = np.zeros(self.num_envs, int)
        return self._observe(), {}

    def step(self, actions: np.ndarray) -> tuple[Arrays, np.ndarray, np.ndarray, np.ndarray, Arrays]:
        options = np.asarray(actions)
        if options.min() < 0 or options.max() > 3:
            raise ValueError(f"Collect's options are 0 to 3, not {actions}")
        playing = np.flatnonzero(~self._ended)
        outcome = take_options(self.mazes, playing, options, self.config, self.gamma, self._noise)
        self._options_taken += 1
        if len(playing) < self.num_envs:
            self._restart(np.flatnonzero(self._ended))
        truncated = self._options_taken >= self._max_options
        self._ended = outcome.terminated | truncated
        info = {"duration": outcome.duration, "discounted_reward": outcome.discounted_reward}
        return self._observe(), outcome.reward, outcome.terminated, truncated, info

    def _restart(self, rows: np.ndarray) -> None:
        assert self._supply is not None
        if self.mazes.goals.shape[1] != self.config.num_goal:
            raise gym.error.ResetNeeded("after a layout with another number of goals, call reset")
        self.mazes[rows] = self._supply.take(len(rows))
        self._options_taken[rows] = 0

    def _observe(self) -> Arrays:
        observation = {"grid": self.mazes.planes()}
        if self.config.remaining_time:
            observation["time"] = (1 - self.mazes.time[:, None] / self.config.time).astype(np.float32)
        return observation


class CollectEnv(gym.Env):
    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["ansi", "rgb_array"], "render_fps": 2, "has_options": True}  # type: ignore[misc]

    def __init__(
        self, config: str | Path | Config = DEFAULT_PATH, gamma: float = 0.98, render_mode: str | None = None
    ) -> None:
        self.batch = CollectVectorEnv(1, config, gamma)
        self.observation_space = self.batch.single_observation_space
        self.action_space = self.batch.single_action_space
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Arrays, Arrays]:
        super().reset(seed=seed)
        observation, info = self.batch.reset(seed=seed, options=options)
        return {name: array[0] for name, array in observation.items()}, info

    def step(self, action: int) -> tuple[Arrays, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, _, info = self.batch.step(np.array([action]))
        return (
            {name: array[0] for name, array in observation.items()},
            reward.item(),
            terminated.item(),
            False,
            {name: array.item() for name, array in info.items()},
        )

    def render(self) -> Any:
        if self.render_mode == "ansi":
            return "\n".join(self.batch.mazes.layout())
        if self.render_mode == "rgb_array":
            kinds = np.tensordot((1, 2, 3), self.batch.mazes.planes()[0], 1)
            return _COLOURS[kinds].repeat(_CELL_PIXELS, 0).repeat(_CELL_PIXELS, 1)
        return None
