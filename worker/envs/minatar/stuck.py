"""Seaquest waits for ever at the surface, while its fish keep the picture from repeating."""

import numpy as np


class Unrewarded:
    """No reward for a long time. Every game pays often once it is played."""

    PATIENCE = 3000
    """Steps. Freeway's clock runs out after 2,500, so a chicken that never crosses still ends its own game."""

    def __init__(self) -> None:
        self._steps = 0

    def is_stuck(self, image: np.ndarray, vector: np.ndarray, reward: float) -> bool:
        self._steps = 0 if reward else self._steps + 1
        return self._steps >= self.PATIENCE
