"""A task that is learned in a few updates."""

import sys

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Quiz(gym.Env):
    """Shows one of four numbers, and pays for naming it."""

    observation_space = spaces.Box(0, 1, (4,), np.float32)
    action_space = spaces.Discrete(4)

    def __init__(self, broken=False):
        self.broken = broken

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer = self.np_random.integers(4)
        return np.eye(4, dtype=np.float32)[self.answer], {}

    def step(self, action):
        if self.broken and "w-0" in sys.argv:
            raise ZeroDivisionError("the quiz broke")
        return np.zeros(4, np.float32), float(action == self.answer), True, False, {}


gym.register("Quiz-v0", Quiz)
