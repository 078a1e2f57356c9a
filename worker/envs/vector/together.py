"""Gymnasium's own tasks, with the arithmetic of a step done for a whole batch at once."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from worker.envs.vector.base import Batch, Result, Seeds

Outcome = tuple[np.ndarray, np.ndarray, np.ndarray, dict[str, np.ndarray]]
"""The observations, rewards, terminations and info of a step."""


class SteppedTogether(Batch, ABC):
    """The plain environments still start each episode, so a seed gives the same episodes as with them."""

    def __init__(self, spec: EnvSpec, count: int, limit: int) -> None:
        self._plain: list[Any] = [gym.make(spec, disable_env_checker=True).unwrapped for _ in range(count)]
        super().__init__(count, self._plain[0].observation_space, self._plain[0].action_space, {})
        self._limit, self._steps = limit, np.zeros(count, int)
        self._ended: list[int] = []

    def reset(self, *, seed: Seeds = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._ended = []
        return np.stack([self._restart(row, own) for row, own in enumerate(self.seeds(seed))]), {}

    def step(self, actions: np.ndarray) -> Result:
        observations, rewards, terminated, info = self._advance(actions)
        self._steps += 1
        truncated = self._steps >= self._limit
        for row in self._ended:
            observations[row], rewards[row], terminated[row], truncated[row] = self._restart(row), 0, False, False
        self._ended = ((terminated | truncated) & ~self.paused).nonzero()[0].tolist()
        return observations, rewards, terminated, truncated, info

    def close_extras(self, **_: Any) -> None:
        for env in self._plain:
            env.close()

    def _restart(self, row: int, seed: int | None = None) -> np.ndarray:
        observation, _ = self._plain[row].reset(seed=seed)
        self._steps[row] = 0
        self._take_state(row)
        return observation

    @abstractmethod
    def _take_state(self, row: int) -> None:
        """From that plain environment."""

    @abstractmethod
    def _advance(self, actions: np.ndarray) -> Outcome: ...


class Pendulums(SteppedTogether):
    def __init__(self, spec: EnvSpec, count: int, limit: int) -> None:
        super().__init__(spec, count, limit)
        self._angles, self._speeds = np.zeros((2, count))

    def _take_state(self, row: int) -> None:
        self._angles[row], self._speeds[row] = self._plain[row].state

    def _advance(self, actions: np.ndarray) -> Outcome:
        angles, speeds, torques = self._angles, self._speeds, _within(actions[:, 0], 2.0)
        from_upright = (angles + np.pi) % (2 * np.pi) - np.pi
        costs = from_upright**2 + 0.1 * speeds**2 + 0.001 * torques**2
        self._speeds = speeds = _within(speeds + (15.0 * np.sin(angles) + 3.0 * torques) * 0.05, 8.0)
        self._angles = angles = angles + speeds * 0.05
        observations = np.empty((self.num_envs, 3), np.float32)
        observations[:, 0], observations[:, 1], observations[:, 2] = np.cos(angles), np.sin(angles), speeds
        return observations, -costs, np.zeros(self.num_envs, bool), {}


class PlanarBodies(SteppedTogether):
    """Paid for moving along x. The installed MuJoCo does the physics, as for the plain environment."""

    control_cost: ClassVar[float] = 1e-3
    fastest_seen: ClassVar[float] = 10.0
    healthy_ranges: ClassVar[tuple[tuple[float, float], ...]] = ()
    """Of the positions after x, and then of the velocities. Staying inside them pays 1, and leaving them terminates."""

    def __init__(self, spec: EnvSpec, count: int, limit: int) -> None:
        import mujoco  # It needs the extra.

        super().__init__(spec, count, limit)
        first = self._plain[0]
        self._simulate, self._model, self._frames, self._seconds = (
            mujoco.mj_step,
            first.model,
            first.frame_skip,
            first.dt,
        )
        self._start_height, self._size = first.init_qpos[1], first.model.nq
        self._states = np.zeros((count, self._size + first.model.nv))
        self._rows = [
            (env.data, env.data.ctrl, env.data.qpos, env.data.qvel, state[: self._size], state[self._size :])
            for env, state in zip(self._plain, self._states, strict=True)
        ]
        self._low, self._high = np.reshape(self.healthy_ranges, (-1, 2)).T

    def _take_state(self, row: int) -> None:
        self._states[row] = self._plain[row].state_vector()

    def _advance(self, actions: np.ndarray) -> Outcome:
        before, paused = self._states[:, 0].copy(), self.paused.tolist()
        for row, (data, controls, qpos, qvel, positions, velocities) in enumerate(self._rows):
            if not (paused[row] or row in self._ended):
                controls[:] = actions[row]
                self._simulate(self._model, data, self._frames)
                positions[:], velocities[:] = qpos, qvel
        states = self._states.copy()
        speeds, costs = (states[:, 0] - before) / self._seconds, -self.control_cost * (actions * actions).sum(1)
        info = {"x_position": states[:, 0], "x_velocity": speeds, "reward_forward": speeds, "reward_ctrl": costs}
        watched = states[:, 1 : 1 + len(self._low)]
        is_healthy = ((self._low < watched) & (watched < self._high)).all(1)
        if self.healthy_ranges:
            info |= {"reward_survive": is_healthy, "z_distance_from_origin": states[:, 1] - self._start_height}
        observations = states[:, 1:].copy()
        observations[:, self._size - 1 :] = _within(states[:, self._size :], self.fastest_seen)
        return observations, speeds + info.get("reward_survive", 0.0) + costs, ~is_healthy, info


class Hoppers(PlanarBodies):
    healthy_ranges = ((0.7, np.inf), (-0.2, 0.2), *[(-100.0, 100.0)] * 9)


class Walkers(PlanarBodies):
    healthy_ranges = ((0.8, 2.0), (-1.0, 1.0))


class HalfCheetahs(PlanarBodies):
    control_cost, fastest_seen = 0.1, np.inf


def _within(values: np.ndarray, bound: float) -> np.ndarray:
    """On a few numbers, `np.clip` takes three times as long."""
    return np.minimum(np.maximum(values, -bound), bound)
