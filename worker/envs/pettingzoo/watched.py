"""One environment for `launch play`."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import gymnasium as gym
import numpy as np

from worker.envs.conforming import one_number
from worker.envs.pettingzoo.lineup import lineup_of
from worker.envs.pettingzoo.turns import movers
from worker.settings import Settings


class Watched(gym.Env):
    """Observations, actions and infos are dicts by agent, of those that the policy is to move.

    A two-sided game is played and scored as in evaluation, against random moves.
    """

    def __init__(self, make: Callable[[ExitStack], Any], settings: Settings) -> None:
        self._cleanup = ExitStack()
        self._env = make(self._cleanup)
        self.metadata = self._env.metadata
        self._lineup, self._is_two_sided = lineup_of(self._env, settings), settings.two_sided
        self._opponent: Any = None
        self._replies: dict[Any, Any] = {}
        self._total, self._took_part = 0.0, set[Any]()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._rng = np.random.default_rng([seed or 0, 1])
        self._opponent = self._lineup.names[1 - (seed or 0) % 2] if self._is_two_sided else None
        observations, infos = self._env.reset(seed=seed)
        self._total, self._took_part = 0.0, set()
        return self._for_the_policy(observations, infos), infos

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """The reward is the change of the score."""
        env, before, present = self._env, self._score, list(self._env.agents)
        observations, rewards, _, _, infos = env.step(action | self._replies)
        self._took_part.update(present)
        self._total += sum(
            (-1 if name == self._opponent else 1) * one_number(rewards.get(name, 0), "reward") for name in present
        )
        return self._for_the_policy(observations, infos), self._score - before, not env.agents, False, infos

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._cleanup.close()

    @property
    def _score(self) -> float:
        return self._total / (2 if self._is_two_sided else max(1, len(self._took_part)))

    def _for_the_policy(self, observations: dict, infos: dict) -> dict:
        """The opponent chooses its own move here."""
        seen, self._replies = {name: observations[name] for name in movers(self._env)}, {}
        if (name := self._opponent) in seen:
            role = self._lineup.seats[self._lineup.names.index(name)]
            self._replies[name] = role.random_action(role.mask(seen.pop(name), infos.get(name, {}), False), self._rng)
        return seen
