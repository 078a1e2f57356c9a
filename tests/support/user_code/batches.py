"""One task, as users' own vector environments and as uneven simulators."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

LIMIT = 4
_IMPORTER = os.getpid()


class Climb(gym.Env):
    """The observation counts the episode's steps. Action 1 terminates, and each step pays 10 · action + that count."""

    observation_space, action_space = spaces.Box(0, LIMIT, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        info = {"height": self.count, "inner": {"action": int(action)}}
        return np.float32([self.count]), 10 * action + self.count, bool(action), self.count == LIMIT, info


def in_mode(num_envs, mode):
    return SyncVectorEnv([Climb] * num_envs, autoreset_mode=mode)


class InTorch(VectorEnv):
    """It resets at once, as simulators on a GPU do."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(self, num_envs, device="cpu"):
        self.num_envs, self.counts = num_envs, torch.zeros(num_envs, 1, device=device)
        self.single_observation_space, self.single_action_space = Climb.observation_space, Climb.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed=None, options=None):
        self.counts = torch.zeros_like(self.counts)
        return self.counts, {}

    def step(self, actions):
        counts = self.counts.add_(1).clone()
        terminated, truncated = actions.bool(), counts[:, 0] == LIMIT
        self.counts[terminated | truncated] = 0
        info = {"final_obs": counts, "final_info": {"height": counts[:, 0], "inner": {"action": actions}}}
        return self.counts, (10 * actions + counts[:, 0]).requires_grad_(), terminated, truncated, info


class Undeclared(InTorch):
    metadata = {}  # noqa: RUF012


class Three(InTorch):
    def __init__(self):
        super().__init__(3)


class Wider(InTorch):
    def __init__(self, num_envs):
        super().__init__(num_envs)
        self.single_observation_space = spaces.Box(0, 99, (1,))


def heedless(num_envs, **_):
    return InTorch(num_envs)


gym.register("Heedless-v0", Climb, vector_entry_point=heedless, max_episode_steps=2)
gym.register("Both-v0", Climb, vector_entry_point=InTorch)
gym.register("Unlike-v0", Climb, vector_entry_point=Wider)


class Uneven(Climb):
    """Instance 0 is the slow one. It stays in a reset while the file `gate` exists."""

    def __init__(self, env_index, pause=0.0, crashes=False):
        self.is_slow, self.pause, self.crashes = env_index == 0, pause, crashes

    def reset(self, *, seed=None, options=None):
        while self.is_slow and Path("gate").exists():
            time.sleep(0.002)
        return super().reset()

    def step(self, action):
        if self.crashes:
            os._exit(7)
        time.sleep(self.pause * self.is_slow)
        return super().step(action)


class SlowToClose(Climb):
    def close(self):
        time.sleep(0.7)
        Path(f"closed-{os.getpid()}").touch()


class Unforkable(Uneven):
    def reset(self, *, seed=None, options=None):
        assert os.getpid() == _IMPORTER
        return super().reset()
