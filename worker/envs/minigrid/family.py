"""MiniGrid, as general code sees it."""

import importlib
from collections.abc import Collection
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from worker.envs.extras import require_extra
from worker.envs.family import Family
from worker.envs.task import Task


class MiniGrid(Family):
    name = "MiniGrid"
    is_checked = False

    @staticmethod
    def claims(env_id: str) -> bool:
        return env_id.startswith("MiniGrid-")

    def defaults(self, task: Task, given: Collection[str]) -> dict[str, Any]:
        """Standardising one-hot codes would blow up the rare ones."""
        return {"normalize": False}

    def spec(self) -> EnvSpec:
        require_extra("minigrid", self.settings.env_id)
        importlib.import_module("minigrid")  # It registers its tasks.
        return super().spec()

    def wrap(self, env: gym.Env) -> gym.Env:
        from worker.envs.minigrid.env import Categories, has_text_mission  # It needs the extra.

        return Categories(env) if has_text_mission(env) else env
