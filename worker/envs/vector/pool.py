"""EnvPool's copies of Gymnasium's tasks."""

import warnings
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from worker.envs.vector.base import Batch, Result, Seeds


class Pool(Batch):
    """It has the plain environment's spaces, and of EnvPool's info only what the plain one also reports."""

    def __init__(self, spec: EnvSpec, count: int, limit: int, threads: int = 1) -> None:
        with gym.make(spec, disable_env_checker=True) as plain:
            super().__init__(count, plain.observation_space, plain.action_space, {})
            plain.reset(seed=0)
            self._keys = plain.step(plain.action_space.sample())[4].keys()
        self._options: dict[str, Any] = {"task_id": spec.id, "num_envs": count, "num_threads": threads}
        self._options["max_episode_steps"] = limit + 1  # At its own limit, it would hide a termination.
        self._limit, self._timed_out = limit, np.zeros(0, int)
        self._pool: Any = None

    def reset(self, *, seed: Seeds = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """A pool takes seeds only as it is made."""
        import envpool  # It needs the extra, and takes a second.

        if seed is not None or self._pool is None:
            self._pool = envpool.make_gymnasium(**self._options, seed=[own % 2**31 for own in self.seeds(seed or 0)])
        self._timed_out = np.zeros(0, int)
        with warnings.catch_warnings(action="ignore"):  # Gymnasium complains of the bounds of its spaces.
            return self._pool.reset()[0], {}

    def step(self, actions: np.ndarray) -> Result:
        observations, rewards, terminated, _, info = self._pool.step(actions)
        if len(rows := self._timed_out):
            observations[rows], rewards[rows], terminated[rows] = self._pool.reset(rows)[0], 0, False
        truncated = info["elapsed_step"] == self._limit
        self._timed_out = (truncated & ~terminated).nonzero()[0]
        return observations, rewards, terminated, truncated, {key: info[key] for key in self._keys if key in info}

    def close_extras(self, **_: Any) -> None:
        self._pool = None  # Its threads end with it.
