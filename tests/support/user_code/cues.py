"""One small task in the forms that researchers write: a cue is shown, and the action that names it pays 1."""

import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

CUES, LENGTH = 4, 10
ACTIONS = {
    "discrete": spaces.Discrete(CUES),
    "multi": spaces.MultiDiscrete([2, 3], start=[1, -1]),
    "binary": spaces.MultiBinary(2),
    "tuple": spaces.Tuple([spaces.Discrete(2, start=5), spaces.MultiBinary(1)]),
    "mixed": spaces.Dict(move=spaces.Discrete(2), push=spaces.Box(0, 4, (1,))),
    "boxes": spaces.Tuple([spaces.Box(0, 4, (1,)), spaces.Box(-4, 0, (1, 1))]),
}
BITS = {
    "discrete": lambda action: divmod(action, 2),
    "multi": lambda action: (action[0] - 1, action[1]),
    "binary": tuple,
    "tuple": lambda action: (action[0] - 5, action[1][0]),
    "mixed": lambda action: (action["move"], action["push"][0] > 2),
    "boxes": lambda action: (action[0][0] > 2, action[1][0, 0] > -2),
}


class Cue(gym.Env):
    observation_space = spaces.Box(0, 1, (CUES,), np.float32)

    def __init__(self, actions="discrete", pay=1.0, length=LENGTH):
        self.action_space, self.bits, self.pay, self.length = ACTIONS[actions], BITS[actions], pay, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.right = 0
        return self.show(), {}

    def step(self, action):
        assert action in self.action_space, action
        is_right = tuple(self.bits(action)) == divmod(self.cue, 2)
        self.time, self.right = self.time + 1, self.right + is_right
        info = {"is_success": self.right == self.time, "counts": {"right": self.right}, "note": "text", "nan": np.nan}
        return self.show(), self.pay * is_right, self.time == self.length, False, info

    def show(self):
        self.cue = int(self.np_random.integers(CUES))
        return np.eye(CUES, dtype=np.float32)[self.cue]


class Masked(Cue):
    """Some wrong answers are illegal, which only the mask tells. Taking one raises."""

    def __init__(self, source="info", actions="discrete"):
        super().__init__(actions)
        self.source = source
        if source == "observation":
            self.observation_space = spaces.Dict(cue=self.observation_space, action_mask=spaces.MultiBinary(4))
        if source == "method":
            self.action_masks = lambda: self.mask

    def reset(self, *, seed=None, options=None):
        return self.with_mask(*super().reset(seed=seed))

    def step(self, action):
        options = [action] if np.ndim(action) == 0 else [action[0], 2 + action[1]]
        if not self.mask[options].all():
            raise ValueError("an illegal action")
        observation, reward, terminated, truncated, info = super().step(action)
        observation, info = self.with_mask(observation, info)
        return observation, reward, terminated, truncated, info

    def with_mask(self, observation, info):
        self.mask = (self.np_random.random(4) < 0.7).astype(np.int8)
        self.mask[[self.cue] if self.action_space == ACTIONS["discrete"] else [self.cue // 2, 2 + self.cue % 2]] = 1
        if self.source == "observation":
            return {"cue": observation, "action_mask": self.mask}, info
        return observation, info | ({"action_mask": self.mask} if self.source == "info" else {})


class Odd(Cue):
    """Step `at` of each episode returns something else."""

    def __init__(self, kind, at=LENGTH):
        super().__init__()
        self.kind, self.at = kind, at
        if kind in ("fraction", "whole floats"):
            self.observation_space = spaces.Box(0, 1, (CUES,), np.uint8)

    def step(self, action):
        observation, reward, terminated, *rest = super().step(action)
        if self.time != self.at:
            return observation, reward, terminated, *rest
        if self.kind == "raise":
            raise KeyError("the simulator broke")
        if self.kind == "crash":
            os.abort()
        if self.kind == "four values":
            return observation, reward, terminated, {}
        observation = {
            "float64": observation.astype(float),
            "list": observation.tolist(),
            "row": observation[None],
            "fraction": observation / 2,
            "shape": observation[:3],
            "no observation": None,
            "unknown": observation + np.float32([0, 0, np.nan, 0]),
            "huge": observation + np.array([0, 1e300, 0, 0]),
        }.get(self.kind, observation)
        rewards = {"array": np.array([reward]), "none": None, "pair": [reward] * 2, "endless": np.inf}
        return observation, rewards.get(self.kind, reward), terminated, *rest


class OldReset(Cue):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0]


class Unseeded(Cue):
    def reset(self):
        return super().reset()[0]


class Heavy(Cue):
    """One to a process, each with a port and a child that leaves its process group. It logs its life."""

    is_open = False

    def __init__(self, env_index):
        super().__init__()
        assert Heavy.is_open != os.getpid(), "a second instance in one process"
        Heavy.is_open, self.index = os.getpid(), env_index
        sleeper = [sys.executable, "-S", "-c", "import time; time.sleep(600)", str(Path("simulator").resolve())]
        subprocess.Popen(sleeper, start_new_session=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self.note("made")

    def close(self):
        Heavy.is_open = False
        self.note("closed")

    def note(self, event):
        with Path("instances").open("a") as file:
            print(event, self.index, os.getpid(), file=file)


gym.register("Odd-v0", Odd, max_episode_steps=LENGTH)
