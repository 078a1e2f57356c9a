"""mtsp for Gymnasium, batched with NumPy.

Agents drive their tours one after another. An action is the next stop: a city, or 0 to go home and
let the next agent start. The only reward comes at the end, and is minus the longest tour.
"""

import math
from typing import Any, ClassVar, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from worker.common.errors import InputError

MOST_CITIES = 1000
PROGRESS_SIZE = 6


class View(NamedTuple):
    """The parts of a batch of observations. L counts the cities and the depot, which is place 0."""

    places: Any  # [N, L, 2]
    allowed: Any  # [N, L], the action mask
    here: Any  # [N, L], one-hot
    progress: Any  # [N, 6]


def unpack(vectors: Any) -> View:
    size = (vectors.shape[1] - PROGRESS_SIZE) // 4
    places, allowed, here = vectors[:, : 2 * size], vectors[:, 2 * size : 3 * size], vectors[:, 3 * size : 4 * size]
    return View(places.reshape(-1, size, 2), allowed, here, vectors[:, 4 * size :])


class MtspVectorEnv(VectorEnv):
    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # type: ignore[misc]

    def __init__(self, num_envs: int = 1, cities: int = 20, agents: int = 3) -> None:
        """`cities` includes the depot, as in the literature."""
        if not (isinstance(cities, int) and isinstance(agents, int) and 1 <= agents < cities <= MOST_CITIES):
            raise InputError(f"mtsp needs whole numbers with 1 ≤ agents < cities ≤ {MOST_CITIES:,}")
        self.num_envs, self.cities, self.agents = num_envs, cities, agents
        self.single_observation_space = spaces.Box(0, np.inf, (4 * cities + PROGRESS_SIZE,), np.float32)
        self.single_action_space = spaces.Discrete(cities)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.places = np.zeros((num_envs, cities, 2))
        self._rows = np.arange(num_envs)
        self._home = np.zeros((num_envs, cities))
        self._open = np.zeros((num_envs, cities), bool)
        self._here, self._waiting = np.zeros((2, num_envs), int)
        self._length, self._longest = np.zeros((2, num_envs))
        self._ended = np.zeros(num_envs, bool)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        """`options={"places": …}` sets the coordinates."""
        super().reset(seed=seed)
        self._ended = np.zeros(self.num_envs, bool)
        self._restart(~self._ended, (options or {}).get("places"))
        return self._observe(), {}

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict]:
        """A stop that is not allowed ends the episode with a score below any solution's."""
        rows, resetting = self._rows, self._ended
        is_foul = ~self._allowed()[rows, actions]
        self._length += np.linalg.norm(self.places[rows, actions] - self.places[rows, self._here], axis=1)
        self._longest = np.maximum(self._longest, self._length + self._home[rows, actions])
        self._open[rows, actions] = False
        self._here = np.array(actions)
        self._length[actions == 0] = 0
        self._waiting -= (actions == 0) & ~is_foul
        self._ended = (is_foul | ~self._open.any(1)) & ~resetting
        rewards = np.where(is_foul, -math.sqrt(2) * self.cities, -self._longest) * self._ended
        if resetting.any():
            self._restart(resetting)
        return self._observe(), rewards, self._ended.copy(), np.zeros_like(self._ended), {}

    def _restart(self, which: np.ndarray, places: Any = None) -> None:
        self.places[which] = self.np_random.random((which.sum(), self.cities, 2)) if places is None else places
        self._home = np.linalg.norm(self.places - self.places[:, :1], axis=2)
        self._open[which] = np.arange(self.cities) > 0
        self._here[which] = self._length[which] = self._longest[which] = 0
        self._waiting[which] = self.agents - 1

    def _allowed(self) -> np.ndarray:
        """The last agent must finish the job, and nobody goes home without having left. Something is always allowed."""
        allowed = self._open.copy()
        allowed[:, 0] = ((self._waiting > 0) & (self._here != 0)) | ~self._open.any(1)
        return allowed

    def _observe(self) -> np.ndarray:
        open_share, farthest = self._open.sum(1) / (self.cities - 1), (self._home * self._open).max(1)
        load = open_share * self.agents / (self._waiting + 1)
        progress = (self._length, self._longest, 2 * farthest, open_share, self._waiting / self.agents, load)
        here = np.arange(self.cities) == self._here[:, None]
        parts = (self.places.reshape(self.num_envs, -1), self._allowed(), here, np.stack(progress, 1))
        return np.concatenate(parts, 1, dtype=np.float32)


class MtspEnv(gym.Env):
    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}  # type: ignore[misc]

    def __init__(self, cities: int = 20, agents: int = 3, render_mode: str | None = None) -> None:
        self.batch = MtspVectorEnv(1, cities, agents)
        self.observation_space = self.batch.single_observation_space
        self.action_space = self.batch.single_action_space
        self.render_mode = render_mode
        self._stops = [0]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._stops = [0]
        return self.batch.reset(seed=seed, options=options)[0][0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        observations, rewards, terminated, _, _ = self.batch.step(np.array([action]))
        self._stops += [int(action), 0] if terminated[0] else [int(action)]
        return observations[0], float(rewards[0]), bool(terminated[0]), False, {}

    def render(self) -> Any:
        from worker.envs.mtsp import drawing

        draw = drawing.as_text if self.render_mode == "ansi" else drawing.as_pixels
        return draw(self.batch.places[0], self._stops)
