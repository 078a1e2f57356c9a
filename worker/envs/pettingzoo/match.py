"""Two-sided games: telling one from other tasks, and giving one side to an opponent."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from gymnasium.vector.utils import iterate

from worker.envs.family import Opponent
from worker.envs.guard import ABSENT, OVER
from worker.envs.observer import MASK
from worker.envs.pettingzoo.env import AgentRows
from worker.settings import Settings

_SHARE_AGAINST_AN_OPPONENT = 0.5
"""Of the games in training. In the others the policy plays both sides."""
_MOST_GAMES, _MOST_STEPS, _MOST_SECONDS = 50, 5000, 30.0


class Match(AgentRows):
    """The rows that an opponent plays look absent, so they are neither learned from nor scored.

    In evaluation, every game has an opponent, by default a random one, and a reward is half of the policy's lead.
    With an even seed the policy is the first agent.
    """

    def __init__(self, make: Callable[[ExitStack], Any], count: int, settings: Settings, evaluates: bool) -> None:
        super().__init__(make, count, settings)
        self.opponent: Opponent | None = None
        self._evaluates, self._observer = evaluates, self.observer()
        self._is_opponents, self._has_moved = np.zeros((2, self.num_envs), bool)
        self._rngs = [np.random.default_rng(0) for _ in range(count)]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = super().reset(seed=seed)
        return observation, info | {ABSENT: info[ABSENT] | self._is_opponents}

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        observation, rewards, terminated, truncated, info = super().step(actions)
        if self._evaluates:
            rewards = (rewards - rewards.reshape(-1, 2)[:, ::-1].ravel()) / 2
        hidden = self._is_opponents
        return observation, rewards * ~hidden, terminated | hidden, truncated & ~hidden, info

    def latest_numbers(self, row: int) -> dict[str, float]:
        return {} if self._is_opponents[row] else super().latest_numbers(row)

    def _actions_of_movers(self, actions: Any) -> dict[int, Any]:
        chosen = super()._actions_of_movers(actions)
        if not (rows := [row for row in chosen if self._is_opponents[row]]):
            return chosen
        if self.opponent is None:
            for row in rows:
                role = self._roles[row]
                chosen[row] = role.random_action(self._masks[row, role.options], self._rngs[row // 2])
            return chosen
        seen = self._observer(self.lineup.batch(self._observations), self.num_envs, self._masks)
        replies = self._observer.task.actions.decode(self.opponent(seen, rows, ~self._has_moved))
        self._has_moved[rows] = True
        for row, reply in zip(rows, iterate(self.action_space, replies), strict=True):
            chosen[row] = self.lineup.own_action(self._roles[row], reply)
        return chosen

    def _reset(self, instance: int, seed: int | None) -> None:
        super()._reset(instance, seed)
        if seed is not None:
            self._rngs[instance] = np.random.default_rng([seed, 1])  # The environment's own generator has `seed`.
        rng, rows = self._rngs[instance], slice(2 * instance, 2 * instance + 2)
        side = rng.integers(2) if seed is None else seed % 2
        has_opponent = self._evaluates or (self.opponent is not None and rng.random() < _SHARE_AGAINST_AN_OPPONENT)
        self._is_opponents[rows], self._has_moved[rows] = has_opponent & (np.arange(2) != side), False


def random_returns(envs: AgentRows) -> np.ndarray:
    """Of one environment's agents, [games, agents]. If no game ends in time, what the first has paid so far."""
    layout, rng, began = envs.observer().task.actions, np.random.default_rng(0), time.monotonic()
    _, info = envs.reset(seed=0)
    games: list[np.ndarray] = []
    returns = np.zeros(envs.num_envs)
    for _ in range(_MOST_STEPS):
        _, rewards, _, _, info = envs.step(layout.decode(layout.random(envs.num_envs, rng, info[MASK])))
        returns += rewards
        if info[OVER].all():
            games, returns = [*games, returns], np.zeros(envs.num_envs)
        if len(games) == _MOST_GAMES or time.monotonic() - began > _MOST_SECONDS:
            break
    return np.array(games or [returns])


def are_opposed(returns: np.ndarray) -> bool:
    """Whether one agent's gain is the other's loss, in these games' returns [games, 2].

    All decided games must pay the same total, and no draw more. Unless that total is 0, each agent must have won.
    """
    totals, leads = returns.sum(1), returns[:, 0] - returns[:, 1]
    tolerance = 1e-5 * abs(returns).max()
    is_decided = abs(leads) > tolerance
    if not is_decided.any() or totals[is_decided].min() < totals.max() - tolerance:
        return False
    return bool(abs(totals.max()) <= tolerance or leads[is_decided].min() < 0 < leads[is_decided].max())
