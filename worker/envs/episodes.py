"""Playing a batch's episodes to their end."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from worker.envs.batch import EnvBatch
from worker.envs.pausing import pausing
from worker.envs.stuck import LoopDetector

LONGEST_EPISODE = 100_000
"""Steps after which an episode is given up, if nothing else limits it."""
_STEPS_BEFORE_WATCHING = 100
"""Shorter episodes are spared the search for loops."""


class Episodes(NamedTuple):
    """One entry for each. With several agents, a score is the mean of their returns."""

    scores: np.ndarray
    lengths: np.ndarray
    capped: np.ndarray
    """Whether it was cut short by a limit on its length that is not the task's own, or for being stuck."""
    infos: list[dict[str, float]]


def play_episodes(
    envs: EnvBatch,
    counted: np.ndarray,
    choose: Callable[[np.ndarray], np.ndarray],
    is_greedy: bool = False,
    most_steps: int = 0,
) -> Episodes:
    """Play the episodes of the marked rows, and then `reset`. `choose` gets the mask of those still playing.

    If it `is_greedy`, it cannot leave a loop by chance, so an episode that is stuck in one is given up.
    """
    playing, scores, lengths = counted.copy(), np.zeros(envs.count), np.zeros(envs.count, int)
    capped, has_played = np.zeros(envs.count, bool), np.zeros(envs.count, bool)
    infos: list[dict[str, float]] = [{} for _ in range(envs.count)]
    limit, detectors = envs.settings.max_episode_length, dict[int, LoopDetector]()
    with pausing(envs.envs) as pause:
        pause(~playing)
        for length in range(most_steps or limit or LONGEST_EPISODE):
            step = envs.step(choose(playing), playing)
            has_played |= (acted := playing & step.valid)
            scores[playing] += envs.rewards[playing]  # A side's lead also changes while its agent is away.
            lengths += playing
            for row, numbers in envs.final_infos.items():
                infos[row] = numbers
            if limit or envs.family.truncation_is_a_cap:
                capped |= acted & step.truncated & ~step.terminated
            over = playing & envs.over
            if is_greedy and length == _STEPS_BEFORE_WATCHING and not most_steps:
                detectors = {row: each for row in range(envs.count) if (each := envs.family.loop_detector(envs.task))}
            for row, detector in detectors.items():
                if playing[row] and not over[row]:
                    image, vector = (part[row] for part in envs.observation)
                    over[row] = capped[row] = detector.is_stuck(image, vector, float(step.reward[row]))
                    infos[row] = envs.latest_numbers(row) if over[row] else {}
            if over.any():
                pause(over)
                playing &= ~over
            if not playing.any():
                break
        for row in np.flatnonzero(playing).tolist():
            infos[row] = envs.latest_numbers(row) or infos[row]

    rows = np.flatnonzero(counted).reshape(-1, envs.task.agents)
    means = scores[rows].sum(1) / has_played[rows].sum(1).clip(1)
    return Episodes(
        means,
        lengths[rows[:, 0]],
        (capped | playing)[rows].any(1),
        [_mean([infos[row] for row in own]) for own in rows],
    )


def _mean(infos: list[dict[str, float]]) -> dict[str, float]:
    keys = dict.fromkeys(key for info in infos for key in info)
    return {key: float(np.mean([info[key] for info in infos if key in info])) for key in keys}
