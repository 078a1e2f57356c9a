"""A task that is quickly learned, and whose workers sleep instead of keeping the cores busy."""

import os
import sys
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Echo(gym.Env):
    """Shows one of four signs, and pays 1 for the action of that number."""

    observation_space = spaces.Box(0, 1, (4,), np.float32)
    action_space = spaces.Discrete(4)

    def __init__(self, remote=None):
        print(f"connected to {remote} with {os.environ.get('TOKEN')}")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._next_sign(), {}

    def step(self, action):
        if any(word.startswith("w-") for word in sys.argv):  # The check would give each instance a process.
            time.sleep(0.001)
        reward = float(action == self.sign)
        return self._next_sign(), reward, False, False, {}

    def _next_sign(self):
        self.sign = self.np_random.integers(4)
        return np.eye(4, dtype=np.float32)[self.sign]


class Slower(gym.Wrapper):
    """After a quick first round."""

    steps = 0

    def step(self, action):
        self.steps += 1
        time.sleep(0.12 * ("w-0" in sys.argv and self.steps > 60))
        return super().step(action)


gym.register("Echo-v0", Echo, max_episode_steps=10)
