"""The cue task in any units: the action that names a one-hot cue pays 1, ten times. Chance scores 2.5."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from torch import nn


class Cue(gym.Env):
    def __init__(self, scale=1.0, offset=0.0, dtype="float32", pay=1.0, side=0, glitch=0.0, info=None):
        """With a `side`, the cue is the brighter quarter of a noisy picture. Step 100 alone pays the `glitch`."""
        self.scale, self.offset, self.pay, self.side, self.glitch, self.info = scale, offset, pay, side, glitch, info
        low, high = (0, 255) if dtype == "uint8" else (-np.inf, np.inf)
        self.observation_space = spaces.Box(low, high, (side, side, 1) if side else (4,), dtype)
        self.action_space = spaces.Discrete(4)
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look(), {}

    def step(self, action):
        self.time, self.steps = self.time + 1, self.steps + 1
        reward = self.glitch if self.glitch and self.steps == 100 else self.pay * self.earned(action)
        return self.look(), reward, self.time == 10, False, dict(self.info or {})

    def earned(self, action):
        return float(action == self.cue)

    def look(self):
        self.cue = int(self.np_random.integers(4))
        shown = np.eye(4)[self.cue]
        if self.side:
            quarters = np.kron(shown.reshape(2, 2), np.ones((self.side // 2,) * 2))[..., None]
            shown = 0.6 * quarters + 0.4 * self.np_random.random(quarters.shape)
        return (self.offset + self.scale * shown).astype(self.observation_space.dtype)


class Aim(Cue):
    """One number, which pays 1 less its distance from (cue − 1.5) / 2, in a `unit` and around a `centre`."""

    def __init__(self, low=None, high=None, unit=1.0, centre=0.0, **rest):
        super().__init__(**rest)
        self.unit, self.centre = unit, centre
        bounds = (centre - unit if low is None else low), (centre + unit if high is None else high)
        self.action_space = spaces.Box(*map(np.float32, bounds), (1,))

    def earned(self, action):
        return max(-2.0, 1 - abs((float(action[0]) - self.centre) / self.unit - (self.cue - 1.5) / 2))


class Outside(Cue):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Discrete(4)

    def look(self):
        self.cue = int(self.np_random.integers(4))
        return self.cue + 2


class GlobalNoise(Cue):
    def look(self):
        return np.random.random(4).astype(np.float32)


class FromFile(Cue):
    def reset(self, **arguments):
        self.answers = Path("answers.txt").read_text().split()
        return super().reset(**arguments)

    def earned(self, action):
        return float(action == int(self.answers[self.cue]))


class Choice(gym.Env):
    """One decision. With the chance `risk`, the second action pays the `penalty` instead."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, pays=(20, 21), risk=0.0, penalty=0.0, wait=0):
        self.pays, self.risk, self.penalty, self.wait = pays, risk, penalty, wait

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.float32([not self.wait]), {}

    def step(self, action):
        self.time += 1
        if self.time <= self.wait:
            return np.float32([self.time == self.wait]), 0.0, False, False, {}
        is_unlucky = action == 1 and self.np_random.random() < self.risk
        return np.float32([0]), self.penalty if is_unlucky else self.pays[action], True, False, {"action": int(action)}


class Regularised(nn.Module):
    """Its features are far from 0, so it is of no use until BatchNorm's statistics have moved."""

    def __init__(self, task, settings):
        super().__init__()
        self.first = nn.Linear(task.vector_size, 32)
        self.rest = nn.Sequential(nn.BatchNorm1d(32), nn.Tanh(), nn.Dropout(0.1))

    def forward(self, image, vector):
        return self.rest(self.first(vector) + 20)
