"""The rules, rewards and level generator of gym-sokoban's small Sokoban, as a Gymnasium environment.

It needs: pip install gym-sokoban "setuptools<81"
"""

import random
import zlib
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gym_sokoban.envs import SokobanEnv
from gym_sokoban.envs.room_utils import generate_room

SIDE, BOXES, STEPS = 7, 2, 50
_WALL, _TARGET, _BOX_ON_A_TARGET, _BOX, _PLAYER = 0, 2, 3, 4, 5
_FIRST_PUSH = 1
"""The package's four pushes are moves where there is no box, so they are all the actions that a player needs."""


class _Game(SokobanEnv):
    def render(self, *_: Any, **__: Any) -> None:
        """Every step would draw a picture."""


class Sokoban(gym.Env):
    """Every episode has a new level. A quarter of all levels, with their mirror images, come only if `unseen`."""

    observation_space, action_space = gym.spaces.Box(0, 1, (SIDE, SIDE, 4), np.uint8), gym.spaces.Discrete(4)

    def __init__(self, unseen: bool = False) -> None:
        self._game = _Game((SIDE, SIDE), STEPS, BOXES, reset=False)
        self._unseen, self._levels = unseen, self._new_levels()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is not None:
            self._levels = self._new_levels()
        game = self._game
        game.room_fixed, game.room_state = next(self._levels).copy()
        game.player_position = np.argwhere(game.room_state == _PLAYER)[0]
        game.num_env_steps = game.boxes_on_target = 0
        return self._planes(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        _, reward, is_over, info = self._game.step(_FIRST_PUSH + int(action))
        is_solved = bool(info.get("all_boxes_on_target"))
        return self._planes(), reward, is_solved, is_over and not is_solved, {"solved": is_solved} if is_over else {}

    def _planes(self) -> np.ndarray:
        fixed, state = self._game.room_fixed, self._game.room_state
        boxes = (state == _BOX) | (state == _BOX_ON_A_TARGET)
        return np.stack([fixed == _WALL, fixed == _TARGET, boxes, state == _PLAYER], -1).astype(np.uint8)

    def _new_levels(self) -> Iterator[np.ndarray]:
        """The generator takes longer than an episode, so training plays each of its levels in all eight positions."""
        while True:
            random.seed(seed := int(self.np_random.integers(2**32)))  # It draws from the global generators.
            np.random.seed(seed)
            try:
                level = np.stack(generate_room((SIDE, SIDE), num_steps=self._game.num_gen_steps, num_boxes=BOXES)[:2])
            except (RuntimeError, RuntimeWarning):  # It found no level that is worth playing.
                continue
            turned = [np.rot90(each, turns, (1, 2)) for each in (level, level.mT) for turns in range(4)]
            if (min(zlib.crc32(each.tobytes()) for each in turned) % 4 == 0) == self._unseen:
                yield from turned[:1] if self._unseen else turned
