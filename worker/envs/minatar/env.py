"""MinAtar's games, with the observations and pictures that other environments have."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

_PIXELS_PER_CELL = 24


class Planes(gym.ObservationWrapper):
    """One plane of bytes for each kind of object. Their shape alone would not tell Seaquest's 10 planes from rows."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        assert env.observation_space.shape
        height, width, planes = env.observation_space.shape
        self._is_cube = planes == height == width
        self.observation_space = spaces.Box(0, 1, (height, width, planes), np.uint8)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return (np.moveaxis(observation, -1, 0) if self._is_cube else observation).astype(np.uint8)

    def render(self) -> Any:
        """The game draws one pixel per cell, in colours from 0 to 1."""
        picture: Any = self.env.render()
        if self.render_mode != "rgb_array":
            return picture
        return (255 * picture).astype(np.uint8).repeat(_PIXELS_PER_CELL, 0).repeat(_PIXELS_PER_CELL, 1)
