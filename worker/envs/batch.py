"""A batch of environments, in the terms that algorithms learn from."""

from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from worker.config.settings import Settings
from worker.envs.families import family_of
from worker.envs.make import first_remote
from worker.envs.pausing import pausing
from worker.envs.stuck import LoopDetector
from worker.envs.task import Observer, Task

LONGEST_EPISODE = 100_000
"""Steps after which an episode is given up, if nothing else limits it."""
_STEPS_BEFORE_WATCHING = 100
"""Shorter episodes are spared the search for loops."""


class Episodes(NamedTuple):
    scores: np.ndarray
    capped: int
    """How many were cut short by --max-episode-length, the family's cap or `LONGEST_EPISODE`, or for being stuck."""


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

    def __init__(
        self, settings: Settings, count: int, seed: int, remote: str | None = None, evaluates: bool = False
    ) -> None:
        """If it `evaluates`, `count` is the number of episodes to play, and the family picks the batch's size."""
        self.family = family = family_of(settings)
        self.envs = (family.make_evaluation_vector if evaluates else family.make_vector)(count, remote)
        self.settings = settings
        self.count = self.envs.num_envs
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

    def play_episodes(
        self, counted: np.ndarray, choose: Callable[[np.ndarray], np.ndarray], is_greedy: bool = False
    ) -> Episodes:
        """Play the marked episodes to their end, and then `reset`. `choose` gets the mask of those still playing.

        If it `is_greedy`, it cannot leave a loop by chance, so an episode that is stuck in one is given up.
        """
        playing, scores, capped = counted.copy(), np.zeros(self.count), 0
        limit, detectors = self.settings.max_episode_length, dict[int, LoopDetector]()
        with pausing(self.envs) as pause:
            pause(~playing)
            for length in range(limit or LONGEST_EPISODE):
                step = self.step(choose(playing))
                scores[playing] = self.scores[playing]
                if limit or self.family.truncation_is_a_cap:
                    capped += int((playing & step.truncated & ~step.terminated).sum())
                over = playing & self.ended
                if is_greedy and length == _STEPS_BEFORE_WATCHING:
                    detectors = {index: each for index in range(self.count) if (each := self.family.loop_detector())}
                for index, detector in detectors.items():
                    if playing[index] and not over[index]:
                        image, vector = (part[index] for part in self.observation)
                        over[index] = is_stuck = detector.is_stuck(image, vector, float(step.reward[index]))
                        capped += is_stuck
                if over.any():
                    pause(over)
                    playing &= ~over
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
