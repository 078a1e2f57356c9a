"""Several agents, which come and go."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Shifts(ParallelEnv):
    """Each agent is paid 1 for naming its own cue, while its shift lasts."""

    metadata: ClassVar = {"render_modes": ["rgb_array"]}
    SHIFTS: ClassVar = {"early": range(2), "all day": range(5), "late": range(3, 5)}
    possible_agents: ClassVar = list(SHIFTS)
    max_cycles = 5

    def __init__(self, render_mode=None, unequal=False):
        self.unequal = unequal

    def observation_space(self, agent):
        return spaces.Box(0, 1, (4,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(4 + (self.unequal and agent == "late"))

    def reset(self, seed=None, options=None):
        self.rng, self.time = self.rng if seed is None else np.random.default_rng(seed), 0
        return self.show([]), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        rewards = {agent: float(action == self.cues[agent]) for agent, action in actions.items()}
        self.time += 1
        observations = self.show(actions)
        ended = {agent: agent not in self.agents for agent in observations}
        return observations, rewards, ended, dict.fromkeys(ended, False), {agent: {} for agent in ended}

    def show(self, acted):
        self.agents = [agent for agent, shift in self.SHIFTS.items() if self.time in shift]
        self.cues = {agent: self.rng.integers(4) for agent in self.SHIFTS if agent in (*self.agents, *acted)}
        return {agent: np.eye(4, dtype=np.float32)[cue] for agent, cue in self.cues.items()}

    def render(self):
        return np.full((15, 21, 3), 40 * self.time, np.uint8)
