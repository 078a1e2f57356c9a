"""MinAtar, as general code sees it."""

from collections.abc import Collection
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from worker.envs.extras import require_extra
from worker.envs.family import Family
from worker.envs.minatar.env import Planes
from worker.envs.minatar.stuck import Unrewarded
from worker.envs.stuck import LoopDetector
from worker.envs.task import Task

_NETWORK = {"f_num": (16,), "f_size": (3,), "f_stride": (1,), "f_pad": ("VALID",), "h_dim": (128,)}
"""That of Young and Tian (2019)."""
_AS_IT_IS: dict[str, Any] = {"normalize": False}
"""Its planes hold only 0 and 1."""


class MinAtar(Family):
    name = "MinAtar"
    is_checked = False

    @staticmethod
    def claims(env_id: str) -> bool:
        return env_id.startswith("MinAtar/")

    def defaults(self, task: Task, given: Collection[str]) -> dict[str, Any]:
        has_own_network = set(given) & {"f_num", "f_size", "f_stride", "f_pad"}
        return _AS_IT_IS | ({} if has_own_network else _NETWORK)

    def loop_detector(self, task: Task) -> LoopDetector | None:
        """A user's wrapper may hold all rewards back until the end."""
        return super().loop_detector(task) if self.settings.wrapper or task.time_limit else Unrewarded()

    def spec(self) -> EnvSpec:
        require_extra("minatar", self.settings.env_id)
        if not any(map(self.claims, gym.registry)):
            from minatar.gym import register_envs

            register_envs()
        return super().spec()

    def wrap(self, env: gym.Env) -> gym.Env:
        is_unchanged = env.observation_space == env.unwrapped.observation_space
        return Planes(env) if is_unchanged else env
