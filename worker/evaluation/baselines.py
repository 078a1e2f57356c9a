"""Collect's greedy and optimal scores, on the very mazes of an evaluation."""

from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np

from worker.config.settings import Settings
from worker.envs.collect.baselines import SearchTooLarge, greedy_options, optimal_returns
from worker.envs.collect.env import CollectVectorEnv
from worker.evaluation.scoring import Tally, play_wave, waves


def baseline_scores(settings: Settings, episodes: int, seed: int, on_wave: Callable[[int], None]) -> dict[str, Tally]:
    """The optimum is left out where noise, a length limit or the number of positions puts it out of reach."""
    if settings.wrapper:
        return {}
    scores = {"greedy": Tally(), "optimal": Tally()}
    for envs, counted in waves(settings, episodes, seed):
        collect = cast(CollectVectorEnv, envs.envs.unwrapped)
        if settings.max_episode_length or not collect.config.is_deterministic:
            scores.pop("optimal", None)
        try:
            if "optimal" in scores:
                scores["optimal"].add(optimal_returns(collect.mazes[counted], collect.config))
        except SearchTooLarge:
            del scores["optimal"]
        play_wave(envs, counted, partial(_greedy, collect), scores["greedy"])
        on_wave(scores["greedy"].episodes)
    return scores


def _greedy(collect: CollectVectorEnv, _: np.ndarray) -> np.ndarray:
    return greedy_options(collect.mazes)
