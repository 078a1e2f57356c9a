"""Small environments, as a user would write them."""

import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def call_deep_down(function, depth):
    return call_deep_down(function, depth - 1) if depth else function()


def hang():
    while Path("hang").exists():
        time.sleep(0.1)


class Counter(gym.Env):
    """Observes its step count and earns it. Action 6 terminates, and action 5 goes on."""

    observation_space = spaces.Box(0, np.inf, (1,), np.float32)
    action_space = spaces.Discrete(2, start=5)

    def __init__(self, duration=None):
        self.metadata = {"render_modes": [], "has_options": True}
        self.info = {"duration": duration} if duration else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return np.float32([0]), {}

    def step(self, action):
        assert action in (5, 6)
        self.count += 1
        return np.float32([self.count]), float(self.count), bool(action == 6), False, self.info


class Remote(Counter):
    def __init__(self, remote):
        super().__init__()
        print(f"connected to {remote} with {os.environ.get('TOKEN')}")


class Faulty(Counter):
    """Misbehaves in workers while a file of that fault's name exists."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        while "test" in sys.argv and Path("hang-test").exists():
            time.sleep(0.1)
        if any(word.startswith("w-") for word in sys.argv):
            if Path("raise").exists():
                raise ZeroDivisionError("the simulator broke")
            if Path("hang").exists():
                call_deep_down(hang, 40)
            while Path("spin").exists():
                pass
            if Path("nan").exists():
                reward = float("nan")
            if Path("nan-once").exists():
                Path("nan-once").unlink()
                reward = float("nan")
            if Path("helper").exists():
                Path("helper").unlink()
                subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", str(Path("helper").resolve())])
        return observation, reward, *rest


class Gated(Counter):
    """Pays at random, and lets a worker make only its first 150 steps while the file `gate` exists."""

    steps = 0

    def step(self, action):
        Gated.steps += any(word.startswith("w-") for word in sys.argv)
        while Gated.steps > 150 and Path("gate").exists():
            time.sleep(0.1)
        observation, _, *rest = super().step(action)
        return observation, self.np_random.random(), *rest


class Bandit(Counter):
    def step(self, action):
        return np.float32([0]), float(action == 6), True, False, {}


class Reporter(Counter):
    """The seed picks its info, whose types and shapes differ."""

    def reset(self, *, seed=None, options=None):
        self.info = [
            {"duration": 2, "discounted_reward": 0, "seen": np.zeros(2)},
            {"duration": 1.5, "discounted_reward": 0.75, "seen": np.zeros(3)},
            {},
        ][seed % 3]
        return super().reset(seed=seed)[0], self.info


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class Spaces(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observation_space.sample(), 1.0, False, False, {}


gym.register("Spaces-v0", Spaces, max_episode_steps=4)
for kind in (Counter, Remote, Faulty, Gated, Bandit, Reporter):
    gym.register(f"{kind.__name__}-v0", kind, max_episode_steps=4)
