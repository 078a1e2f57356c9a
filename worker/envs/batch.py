"""A batch of environments, in the terms that algorithms learn from."""

from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from worker.config.settings import Settings
from worker.envs.families import family_of
from worker.envs.make import first_remote
from worker.envs.task import Observer, Task

LONGEST_EPISODE = 100_000
"""Steps after which an episode is given up, if nothing else limits it."""


class Episodes(NamedTuple):
    scores: np.ndarray
    capped: int
    """How many were cut short by --max-episode-length, the family's cap or `LONGEST_EPISODE`."""


class Step(NamedTuple):
    """Each is [N]."""

    reward: np.ndarray
    """For learning: discounted within the option, clipped if the family does so, and scaled."""
    duration: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    valid: np.ndarray
    """False where the step only reset an ended episode, and so is no transition."""


class EnvBatch:
    """After an episode's last step, `observation` is its true final one. The next step ignores the action."""

    def __init__(self, settings: Settings, count: int, seed: int, remote: str | None = None) -> None:
        self.family = family_of(settings)
        self.envs = self.family.make_vector(count, remote)
        self.settings = settings
        self.count = count
        self._observer = Observer(self.envs.single_observation_space, self.envs.single_action_space)
        self.task = self._observer.task
        self.reset(seed)

    def reset(self, seed: int, period: int = 0) -> None:
        """With a `period`, environments that far apart start alike where they can."""
        seeds = self.family.periodic_seeds(self.envs, seed, period) if period else seed
        self.observation = self._observer(self.envs.reset(seed=seeds)[0], self.count)
        self.ended = np.zeros(self.count, bool)
        self.scores = np.zeros(self.count)
        """The raw return of each current or just ended episode."""

    def step(self, actions: np.ndarray) -> Step:
        observation, score, terminated, truncated, info = self.envs.step(self.task.env_actions(actions))
        self.observation = self._observer(observation, self.count)
        valid, self.ended = ~self.ended, terminated | truncated
        self.scores = (self.scores + score) * valid
        reward = _reported(info, "discounted_reward", score)
        reward = self.settings.reward_scale * (np.sign(reward) if self.family.clips_rewards else reward)
        duration = _reported(info, "duration", np.ones(self.count))
        return Step(reward.astype(np.float32), duration.astype(np.float32), terminated.copy(), truncated.copy(), valid)

    def play_episodes(self, counted: np.ndarray, choose: Callable[[np.ndarray], np.ndarray]) -> Episodes:
        """Play the marked episodes to their end. `choose` gets the mask of those still playing."""
        playing, scores, capped = counted.copy(), np.zeros(self.count), 0
        limit = self.settings.max_episode_length
        for _ in range(limit or LONGEST_EPISODE):
            step = self.step(choose(playing))
            scores[playing] = self.scores[playing]
            if limit or self.family.truncation_is_a_cap:
                capped += int((playing & step.truncated & ~step.terminated).sum())
            playing &= ~self.ended
            if not playing.any():
                break
        return Episodes(scores[counted], capped + int(playing.sum()))

    def close(self) -> None:
        self.envs.close()


def spaces_of(settings: Settings) -> tuple[gym.Space, gym.Space]:
    """The observation space and the action space of one environment."""
    with closing(family_of(settings).make_vector(1, first_remote(settings))) as envs:
        return envs.single_observation_space, envs.single_action_space


def task_of(settings: Settings) -> Task:
    return Observer(*spaces_of(settings)).task


def _reported(info: dict[str, Any], key: str, otherwise: np.ndarray) -> np.ndarray:
    """Gymnasium marks under `_key` which environments reported `key`."""
    return np.where(info.get(f"_{key}", True), info[key], otherwise) if key in info else otherwise
