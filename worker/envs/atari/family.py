"""Atari, as general code sees it."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv

from worker.common.literals import assignments
from worker.envs.atari import env as atari
from worker.envs.atari.stuck import Idleness
from worker.envs.family import Family
from worker.envs.stuck import LoopDetector
from worker.envs.task import Task
from worker.settings import Settings


class Atari(Family):
    name = "Atari"
    clips_rewards = True
    is_checked = False
    truncation_is_a_cap = True

    @staticmethod
    def claims(env_id: str) -> bool:
        return atari.game_of(env_id) is not None

    def recorded(self) -> Settings:
        return replace(self.settings, env_arg=assignments(atari.PREPROCESSING | self.arguments()))

    def defaults(self, task: Task, given: Collection[str]) -> dict[str, Any]:
        return {"eval_num": 10}

    def make_vector(self, count: int, remote: str | None = None) -> VectorEnv:
        return atari.make_vector(self._game, count, self.settings, self.arguments())

    def make_evaluation_vector(self, episodes: int, remote: str | None = None) -> VectorEnv:
        """Separate games start as those of a batch do, and one that is over need not be emulated further."""
        games = [lambda: atari.Game(self._game, self.settings, self.arguments())] * min(episodes, self.evaluation_batch)
        return SyncVectorEnv(games, copy=False)

    def time_limit(self, envs: VectorEnv) -> int:
        return self.settings.max_episode_length

    def loop_detector(self, task: Task) -> LoopDetector:
        arguments = atari.checked(self.arguments())
        return Idleness(arguments["frameskip"], planes_per_picture=1 if arguments["grayscale"] else 3)

    def make_watchable(self, render_mode: str) -> gym.Env | None:
        return atari.WatchedGame(self._game, self.settings, self.arguments()) if render_mode == "rgb_array" else None

    def periodic_seeds(self, envs: VectorEnv, seed: int, period: int) -> Any:
        return seed + np.arange(envs.num_envs) % period

    @property
    def _game(self) -> str:
        return cast(str, atari.game_of(self.settings.env_id))
