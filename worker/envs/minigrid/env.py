"""MiniGrid's observations as arrays that a network can learn from."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX, STATE_TO_IDX
from minigrid.core.mission import MissionSpace

_WORDS = {word: number for number, word in enumerate([*COLOR_TO_IDX, *OBJECT_TO_IDX], 1)}
_MISSION_LENGTH = 6
_DIRECTIONS = 4


class Categories(gym.ObservationWrapper):
    """Declares each cell's three codes as categories, and cuts the mission down to its colours and objects.

    What a user's wrapper has turned into something else, such as pixels, is left alone.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        assert isinstance(env.observation_space, spaces.Dict)
        parts = dict(env.observation_space) | {"mission": spaces.MultiDiscrete([len(_WORDS) + 1] * _MISSION_LENGTH)}
        world: Any = env.unwrapped
        view, whole = (world.agent_view_size, world.agent_view_size, 3), (world.width, world.height, 3)
        if (image := parts["image"]).shape in (view, whole) and image.dtype == np.uint8:
            # In the whole grid, the agent's cell holds its direction as its state.
            counts = len(OBJECT_TO_IDX), len(COLOR_TO_IDX), max(len(STATE_TO_IDX), _DIRECTIONS)
            parts["image"] = spaces.MultiDiscrete(np.broadcast_to(counts, image.shape), np.uint8)
        self.observation_space = spaces.Dict(parts)

    def observation(self, observation: dict[str, Any]) -> dict[str, Any]:
        words = [_WORDS[word] for word in observation["mission"].replace(",", " ").split() if word in _WORDS]
        return observation | {"mission": np.array((words + [0] * _MISSION_LENGTH)[:_MISSION_LENGTH])}


def has_text_mission(env: gym.Env) -> bool:
    space = env.observation_space
    return isinstance(space, spaces.Dict) and isinstance(space.get("mission"), MissionSpace)
