"""What our own vector environments have in common."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

BUSY = "row_is_busy"
"""The key in info of the rows that have no result in this step. They are paid nothing, and do not end."""

Seeds = int | Sequence[int] | None
Result = tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]


class Pace(Enum):
    """Which rows of an uneven batch may be busy."""

    TOGETHER = auto()
    """Only those between two episodes."""
    OWN = auto()
    """Any. A busy row keeps the action that it has, and ignores new ones."""
    FINISHING = auto()
    """No row takes an action. Afterwards, none is in the middle of a step."""


class Batch(VectorEnv):
    """It resets an environment on the step after its episode ends, and takes a seed for each."""

    is_uneven = False
    """Whether it may report rows as `BUSY`, as its `pace` allows."""

    def __init__(self, count: int, observations: gym.Space, actions: gym.Space, metadata: dict[str, Any]) -> None:
        self.num_envs, self.metadata = count, metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_observation_space, self.observation_space = observations, batch_space(observations, count)
        self.single_action_space, self.action_space = actions, batch_space(actions, count)
        self.pace = Pace.TOGETHER
        self.paused = np.zeros(count, bool)
        """The rows whose results nobody needs until the next `reset`."""

    def seeds(self, seed: Seeds) -> list[Any]:
        """One for each row, as Gymnasium derives them."""
        if isinstance(seed, int):
            return list(range(seed, seed + self.num_envs))
        return list(seed) if seed else [None] * self.num_envs
