"""A simulator for scaling.py that waits, and uses no CPU."""

import time
import uuid
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

_EPISODE_LENGTH = 1000


class Waiting(gym.Env):
    """A step takes the seconds that the file `wait` in the `folder` names, and adds a byte to a tally beside it."""

    observation_space = gym.spaces.Box(-1, 1, (8,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, folder: str, waits: bool = True) -> None:
        self._waits, self._tally = waits, Path(folder, f"{uuid.uuid4().hex}.tally")

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._steps = 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        if self._waits:
            time.sleep(float(self._tally.with_name("wait").read_text()))
            with self._tally.open("ab", buffering=0) as tally:
                tally.write(b".")
        self._steps += 1
        reward = float(action == (self._observation[0] > 0))
        return self._observe(), reward, False, self._steps == _EPISODE_LENGTH, {}

    def _observe(self) -> np.ndarray:
        self._observation = self.np_random.uniform(-1, 1, 8).astype(np.float32)
        return self._observation
