"""Tasks for a planner."""

import gymnasium as gym
import numpy as np


class Wide(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1,))

    def __init__(self, actions):
        self.action_space = gym.spaces.Discrete(actions)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 0.0, True, False, {}


class Gates(gym.Env):
    """The first action picks a room, in which only the next action in turn is legal. Leaving the last room pays."""

    observation_space, action_space = gym.spaces.Box(0, 1, (4,)), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self._room = 0
        return np.eye(4, dtype=np.float32)[0], {"action_mask": np.ones(3, np.int8)}

    def step(self, action):
        left, self._room = self._room, self._room or action + 1
        info = {"action_mask": np.eye(3, dtype=np.int8)[self._room % 3]}
        return np.eye(4, dtype=np.float32)[self._room], float(left == 3), left > 0, False, info
