"""Sparing the environments of a batch whose episode is over, while the others play on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space, create_empty_array, iterate

from worker.envs.vector.base import Batch


class _Paused(gym.Env):
    """Stands in for an environment, and does nothing."""

    latest_numbers = None

    def __init__(self, observation: Any) -> None:
        self._observation = observation

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return self._observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self._observation, 0.0, False, False, {}


@contextmanager
def pausing(envs: VectorEnv) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields a function that pauses the environments which a mask marks. Reset the batch afterwards.

    A registered vector form can only step them all.
    """
    members = envs.envs if isinstance(envs, SyncVectorEnv) else []
    originals, paused = list(members), envs.paused if isinstance(envs, Batch) else np.zeros(envs.num_envs, bool)
    stand_in = _Paused(_blank_observation(envs.single_observation_space) if members else None)

    def pause(marked: np.ndarray) -> None:
        paused[marked] = True
        for index in np.flatnonzero(marked[: len(members)]):
            members[index] = stand_in

    try:
        yield pause
    finally:
        members[:], paused[:] = originals, False


def _blank_observation(space: gym.Space) -> Any:
    """Sampling one would move the space's random stream, which the environment may draw from."""
    return next(iterate(batch_space(space, 1), create_empty_array(space, 1)))
