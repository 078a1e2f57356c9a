"""An exploration bonus for tasks that pay too rarely for chance to find."""

import numpy as np

_MOST_REMEMBERED = 10_000
"""By each environment, which then starts afresh. An episode need never end."""


class FirstVisits:
    def __init__(self, count: int) -> None:
        self._seen: list[set[int]] = [set() for _ in range(count)]

    def __call__(self, images: np.ndarray, vectors: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Which observations are new to their episode. Where one `starts`, its first is not counted."""
        is_new = np.zeros(len(starts), bool)
        for row, seen in enumerate(self._seen):
            if starts[row] or len(seen) >= _MOST_REMEMBERED:
                seen.clear()
            key = hash((images[row].tobytes(), vectors[row].tobytes()))
            is_new[row] = key not in seen
            seen.add(key)
        return is_new & ~starts
