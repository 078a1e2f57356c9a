"""Collect, as general code sees it."""

from collections.abc import Callable, Collection
from dataclasses import asdict, replace
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from worker.common.errors import InputError
from worker.envs.batch import EnvBatch
from worker.envs.collect.baselines import SearchTooLarge, greedy_options, optimal_returns
from worker.envs.collect.config import Config, read_config
from worker.envs.collect.env import CollectEnv, CollectVectorEnv
from worker.envs.episodes import play_episodes
from worker.envs.family import Family, Moment
from worker.envs.task import Task
from worker.settings import Settings


class Collect(Family):
    name = "Collect"
    flags = ("config", "centred")
    models = ("MAP",)
    is_checked = False
    default_algorithm = "VPN"
    original_algorithms = ("A3C", "Q", "PaperVPN")
    action_names = ("up", "right", "down", "left")
    evaluation_batch = 250

    @staticmethod
    def claims(env_id: str) -> bool:
        return env_id in ("maze", "Collect-v0", "worker.envs:Collect-v0")

    def recorded(self) -> Settings:
        return replace(self.settings, collect=asdict(read_config(self.settings.config)))

    def defaults(self, task: Task, given: Collection[str]) -> dict[str, Any]:
        """Its episodes are cheap, and their scores vary a lot."""
        return {"eval_num": 2000}

    def check(self) -> None:
        settings = self.settings
        if settings.model == "MAP" and (settings.normalize or not settings.centred):
            raise InputError("--model: MAP needs --centred, and cannot be used with --normalize")
        if settings.centred and settings.wrapper:
            raise InputError("--centred: only Collect's own grid, without a --wrapper, can be centred")
        super().check()

    def spec(self) -> EnvSpec:
        return gym.registry["Collect-v0"]

    def arguments(self) -> dict[str, Any]:
        if self.settings.env_arg:
            raise InputError("--env-arg: Collect takes none. Use --config and --gamma.")
        return {"config": Config(**self.settings.collect), "gamma": self.settings.gamma}

    def baselines(self) -> dict[str, Callable[[Any, np.ndarray], np.ndarray | None]]:
        return {} if self.settings.wrapper or self.settings.eval_max_steps else {"optimal": _optimal, "greedy": _greedy}

    def draw(self, env: gym.Env, moment: Moment) -> Any:
        from worker.envs.collect.drawing import position  # Training has no use for rich.

        return position(cast(CollectEnv, env.unwrapped).batch, moment)


def _optimal(envs: EnvBatch, counted: np.ndarray) -> np.ndarray | None:
    """Noise, a length limit or the number of positions can put it out of reach."""
    collect = cast(CollectVectorEnv, envs.envs.unwrapped)
    if envs.settings.max_episode_length or not collect.config.is_deterministic:
        return None
    try:
        return optimal_returns(collect.mazes[counted], collect.config)
    except SearchTooLarge:
        return None


def _greedy(envs: EnvBatch, counted: np.ndarray) -> np.ndarray:
    collect = cast(CollectVectorEnv, envs.envs.unwrapped)
    return play_episodes(envs, counted, lambda _: greedy_options(collect.mazes)).scores
