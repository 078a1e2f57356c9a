"""An environment and a wrapper: launch -e recall:Recall-v0 -a A3C -mo LSTM -w 2 -ms 5e4"""

from typing import Any, SupportsFloat

import gymnasium as gym


class Recall(gym.Env):
    """Shows cue 0 or 1, then blanks. The last action earns 1 if it repeats the cue, and otherwise −1."""

    BLANK, QUESTION = 2, 3
    observation_space = gym.spaces.Discrete(4)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, delay: int = 3) -> None:
        self.delay = delay

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        self.time += 1
        if self.time > self.delay:
            return self.BLANK, 1.0 if action == self.cue else -1.0, True, False, {}
        return self.QUESTION if self.time == self.delay else self.BLANK, 0.0, False, False, {}


class NoPenalty(gym.RewardWrapper):
    """--wrapper recall:NoPenalty"""

    def reward(self, reward: SupportsFloat) -> float:
        return max(0.0, float(reward))


gym.register("Recall-v0", "recall:Recall")
