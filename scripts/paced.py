"""Wrappers that make an environment wait, without using a CPU."""

import random
import time
from typing import Any

import gymnasium as gym


class Paced(gym.Wrapper):
    """Under it, many runs fit on a small machine."""

    def __init__(self, env: gym.Env, seconds: float) -> None:
        super().__init__(env)
        self._seconds = seconds

    def step(self, action: Any) -> Any:
        time.sleep(self._seconds)
        return self.env.step(action)


class Uneven(gym.Wrapper):
    STEP_SECONDS, RESET_SECONDS = (0.001, 0.020), 1.0

    def reset(self, **arguments: Any) -> Any:
        time.sleep(self.RESET_SECONDS)
        return self.env.reset(**arguments)

    def step(self, action: Any) -> Any:
        time.sleep(random.uniform(*self.STEP_SECONDS))
        return self.env.step(action)
