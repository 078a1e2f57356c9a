"""The cue task, in which the next observation is all chance."""

from typing import Any

import gymnasium as gym
import numpy as np

CUES, STEPS = 4, 10


class Cue(gym.Env):
    """Each step shows a new cue, and the action that names it pays 1. Chance scores 2.5, and the best policy 10."""

    observation_space, action_space = gym.spaces.Box(0, 1, (CUES,)), gym.spaces.Discrete(CUES)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._steps = 0
        return self._new_cue(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward, self._steps = float(action == self._cue), self._steps + 1
        return self._new_cue(), reward, self._steps == STEPS, False, {}

    def _new_cue(self) -> np.ndarray:
        self._cue = self.np_random.integers(CUES)
        return np.eye(CUES, dtype=np.float32)[self._cue]
