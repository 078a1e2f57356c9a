"""Two-step tasks that pay for the first action only after the second, so that credit has to travel."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Riddle(gym.Env):
    """Shows one of four cues, each with its own answer. Then it shows how good the answer was, and pays that."""

    observation_space = spaces.Box(0, 1, (6,), np.float32)
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.merit = int(self.np_random.integers(4)), None
        return np.eye(6, dtype=np.float32)[self.cue], {}

    def step(self, action):
        is_over = self.merit is not None
        self.merit = self.merit if is_over else self.judge(action)
        return np.float32([0, 0, 0, 0, 1, self.merit]), self.merit * is_over, is_over, False, {}

    def judge(self, action):
        return float(action == (self.cue + 1) % 4)


class Aim(Riddle):
    action_space = spaces.Box(-2, 2, (1,), np.float32)

    def judge(self, action):
        return max(0.0, 1 - abs(float(action[0]) - (1.2, -1.2, -1.0, 1.0)[self.cue]) / 1.5)
