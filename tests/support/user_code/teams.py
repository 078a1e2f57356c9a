"""Several agents, which come and go, differ, or take turns."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv, register


class Shifts(ParallelEnv):
    """Each agent is paid 1 for naming its own cue, while its shift lasts."""

    metadata: ClassVar = {"render_modes": ["rgb_array"]}
    SHIFTS: ClassVar = {"early": range(2), "all day": range(5), "late": range(3, 5)}
    possible_agents: ClassVar = list(SHIFTS)
    max_cycles = 5

    def __init__(self, render_mode=None, unequal=False, shifts=None):
        self.unequal = unequal
        if shifts:
            self.SHIFTS, self.possible_agents = shifts, list(shifts)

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


class Crew(ParallelEnv):
    """Each role sees a cue in its own way, and is paid for naming it in its own way and unit, for three steps."""

    metadata: ClassVar = {"render_modes": ["ansi"]}
    SPACES: ClassVar = {
        "caller": (spaces.Discrete(2), spaces.Discrete(2)),
        "pilot": (spaces.Box(0, 255, (5, 5), np.uint8), spaces.Box(10, 14, (2,))),
        "clerk": (
            spaces.Dict(cue=spaces.Box(0, 1, (1,)), action_mask=spaces.MultiBinary(7)),
            spaces.MultiDiscrete([3, 4], start=[1, 1]),
        ),
    }
    max_cycles = 3

    def __init__(self, agents=("caller_0", "pilot_0", "clerk_0", "caller_1"), render_mode=None):
        self.possible_agents = list(agents)

    def observation_space(self, agent):
        return self.SPACES[agent[:-2]][0]

    def action_space(self, agent):
        return self.SPACES[agent[:-2]][1]

    def reset(self, seed=None, options=None):
        self.rng, self.time = self.rng if seed is None else np.random.default_rng(seed), 0
        self.agents = list(self.possible_agents)
        return self.show(), {}

    def step(self, actions):
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        rewards = {agent: self.pay(agent[:-2], action, self.cues[agent]) for agent, action in actions.items()}
        self.time += 1
        self.agents = self.agents if self.time < self.max_cycles else []
        return self.show(), rewards, dict.fromkeys(actions, not self.agents), {}, {}

    def pay(self, role, action, cue):
        if role == "clerk":
            assert action[1] != 4
            return 0.001 * (list(action) == [1 + 2 * cue, 3 - cue])
        return 100.0 * (action == cue) if role == "caller" else float((action > 12).tolist() == [cue, not cue])

    def show(self):
        self.cues = {agent: int(self.rng.integers(2)) for agent in self.possible_agents}
        return {agent: self.view(agent[:-2], cue) for agent, cue in self.cues.items()}

    @staticmethod
    def view(role, cue):
        clerks = {"cue": np.float32([cue]), "action_mask": np.int8([1] * 6 + [0])}
        return {"caller": cue, "pilot": np.full((5, 5), 255 * cue, np.uint8), "clerk": clerks}[role]

    def render(self):
        return f"time {self.time}"


class Quiz(AECEnv):
    """Agents answer in the `order` given. Each right answer pays `own` to its agent and `others` to the rest.

    The pay comes one move late. One wrong answer is masked. With `recall`, the right one is the agent's first cue.
    """

    metadata: ClassVar = {"render_modes": ["ansi"]}

    def __init__(self, order=(0, 1, 1, 0, 1, 0), own=1, others=-1, recall=False, render_mode=None):
        self.order, self.own, self.others, self.recall = order, own, others, recall
        self.possible_agents = [f"player_{number}" for number in sorted(set(order))]

    def observation_space(self, agent):
        return spaces.Box(0, 1, (3,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.time, self.owed, self.first_cues = list(self.possible_agents), 0, [], {}
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.ask()

    def ask(self):
        mover = self.agent_selection = f"player_{self.order[self.time]}"
        self.cue = int(self.rng.integers(3))
        self.answer = self.first_cues.setdefault(mover, self.cue) if self.recall else self.cue
        self.mask = np.arange(3) != (self.answer + self.rng.integers(1, 3)) % 3
        self.infos = {agent: {"action_mask": self.mask * (agent == mover)} for agent in self.agents}

    def observe(self, agent):
        return np.eye(3, dtype=np.float32)[self.cue] * (agent == self.agent_selection)

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        assert self.mask[action]
        self.time += 1
        paid, self.owed = self.owed, [mover] * int(action == self.answer)
        if self.time < len(self.order):
            self.ask()
        else:
            paid, self.terminations = paid + self.owed, dict.fromkeys(self.agents, True)
        self.rewards = {
            agent: sum(self.own if agent == each else self.others for each in paid) for agent in self.agents
        }
        self._cumulative_rewards[mover] = 0
        return self._accumulate_rewards()

    def render(self):
        return f"move {self.time}"


class Hosted(Quiz):
    """The first agent is a host, with four actions and no mask."""

    def action_space(self, agent):
        return spaces.Discrete(3 + (agent == "player_0"))

    def ask(self):
        super().ask()
        if self.agent_selection == "player_0":
            self.mask, self.infos = np.ones(4, bool), {agent: {} for agent in self.agents}


def env(**arguments):
    return Quiz(**arguments)


register("aec", "house/quiz-v1", env, kwargs={"order": (0, 1, 2)})
