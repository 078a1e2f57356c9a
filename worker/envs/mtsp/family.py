"""mtsp, as general code sees it."""

from collections.abc import Collection
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from worker.common.action_kinds import Actions
from worker.common.errors import InputError
from worker.envs.family import Family
from worker.envs.task import Task


class Mtsp(Family):
    name = "mtsp"
    models = ("ATTENTION",)
    is_checked = False
    takes_any_action = False
    refused = ("normalize", "wrapper", "eps_eval", "max_episode_length")
    default_algorithm = "REINFORCE"
    evaluation_batch = 250

    @staticmethod
    def claims(env_id: str) -> bool:
        return env_id in ("mtsp", "MTSP-v0", "worker.envs:MTSP-v0")

    def defaults(self, task: Task, given: Collection[str]) -> dict[str, Any]:
        return {"model": "ATTENTION", "eval_num": 500, "normalize": False}

    def actions(self, task: Task) -> Actions:
        return Actions.ROUTES

    def check(self) -> None:
        if self.settings.model not in self.models:
            raise InputError("--model: mtsp takes only ATTENTION")
        super().check()

    def spec(self) -> EnvSpec:
        return gym.registry["MTSP-v0"]
