"""Games that wait for the player, as Breakout does for FIRE after a lost life."""

from collections import deque

import numpy as np

_FRAMES_WITHOUT_NEWS = 4000
_FEWEST_NEW_PICTURES = 40
"""In that many frames. A clock on the screen shows more, and a twitching paddle fewer."""
_FRAMES_WITHOUT_REWARD = 18_000
"""Five minutes, for a game that waits with an animation, as Seaquest does at the surface."""


class Idleness:
    """No reward, and for about a minute hardly anything new to see. Sticky actions keep loops from being exact."""

    def __init__(self, frameskip: int, planes_per_picture: int) -> None:
        self._frameskip = frameskip
        self._planes = planes_per_picture
        self._seen: set[int] = set()
        self._frame = self._last_reward = 0
        self._news = deque([0], _FEWEST_NEW_PICTURES)
        """The frames at which the latest new pictures came."""

    def is_stuck(self, image: np.ndarray, vector: np.ndarray, reward: float) -> bool:
        self._frame += self._frameskip
        if reward:
            self._last_reward = self._frame
        if (picture := hash(image[-self._planes :].tobytes())) not in self._seen:
            self._seen.add(picture)
            self._news.append(self._frame)
        unrewarded, dull = self._frame - self._last_reward, self._frame - self._news[0]
        return unrewarded >= _FRAMES_WITHOUT_REWARD or min(unrewarded, dull) >= _FRAMES_WITHOUT_NEWS
