"""Telling that a greedy policy has got an episode into a loop, which it would keep up until some cap."""

from typing import Protocol

import numpy as np


class LoopDetector(Protocol):
    """Watches one episode."""

    def is_stuck(self, image: np.ndarray, vector: np.ndarray, reward: float) -> bool:
        """Call it with what each step led to."""


class ExactLoop:
    """For a task that nothing is known about: each observation has long led where it did before, and for no gain.

    Noise or a gain may be the task's normal course, up to a time limit that it keeps to itself.
    """

    PATIENCE = 5000

    def __init__(self) -> None:
        self._outcomes: dict[int, tuple[int, float]] = {}
        self._position = 0
        self._repeats = 0

    def is_stuck(self, image: np.ndarray, vector: np.ndarray, reward: float) -> bool:
        outcome = hash((image.tobytes(), vector.tobytes())), reward
        self._repeats = self._repeats + 1 if reward <= 0 and self._outcomes.get(self._position) == outcome else 0
        self._outcomes[self._position], self._position = outcome, outcome[0]
        return self._repeats >= self.PATIENCE
