"""Environments with several agents as one batch, with a row for each agent."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from worker.common.errors import BrokenEnvironment
from worker.envs.conforming import info_numbers, one_flag, one_number, shown
from worker.envs.guard import ABSENT, FINAL, HAS_OPTIONS, OVER, WAITING, fault, place
from worker.envs.observer import MASK, Observer
from worker.envs.pettingzoo.lineup import Role, lineup_of
from worker.envs.pettingzoo.turns import Turns, movers
from worker.settings import Settings


class AgentRows(VectorEnv):
    """The row of an agent that has left, or is yet to come, is terminated at every step, and so is no transition.

    While an agent waits for its turn, its steps have no duration. It is paid, and keeps its last observation.
    """

    def __init__(self, make: Callable[[ExitStack], Any], count: int, settings: Settings) -> None:
        """`make` leaves the closing of its environment to the stack."""
        self._settings = settings
        with ExitStack() as cleanup:
            self.envs = [make(cleanup) for _ in range(count)]
            self.lineup = lineup = lineup_of(self.envs[0], settings)
            self._cleanup = cleanup.pop_all()
        self._takes_turns = isinstance(self.envs[0], Turns)
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, HAS_OPTIONS: self._takes_turns}
        self.num_envs = rows = count * len(lineup.names)
        self.single_observation_space, self.single_action_space = lineup.observation_space, lineup.action_space
        self.observation_space = batch_space(self.single_observation_space, rows)
        self.action_space = batch_space(self.single_action_space, rows)
        self._roles: list[Role] = lineup.seats * count
        self._rows = [
            {name: row for row, name in enumerate(lineup.names, first)} for first in range(0, rows, len(lineup.names))
        ]
        self._playing, self._waiting = np.zeros((2, rows), bool)
        self._scores, self._steps = np.zeros(rows), [0] * count
        self._infos: list[dict[str, Any]] = [{} for _ in range(rows)]

    @property
    def time_limit(self) -> int:
        cycles = int(getattr(getattr(self.envs[0], "unwrapped", self.envs[0]), "max_cycles", None) or 0)
        return min(filter(None, (self._settings.max_episode_length, cycles)), default=0)

    def observer(self, xp: ModuleType = np) -> Observer:
        observer = self.lineup.observer(xp, self.time_limit)
        observer.task = replace(observer.task, takes_turns=self._takes_turns)
        return observer

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._observations = [role.blank() for role in self._roles]
        self._masks = self.lineup.open_masks(len(self.envs))
        for instance in range(len(self.envs)):
            self._reset(instance, None if seed is None else seed + instance)
        info = {MASK: self._masks, ABSENT: ~self._playing, WAITING: self._waiting.copy()}
        return self.lineup.batch(self._observations), info

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        chosen, durations = self._actions_of_movers(actions), 1.0 - self._waiting
        rewards, truncated, finals = np.zeros(self.num_envs), np.zeros(self.num_envs, bool), [()] * self.num_envs
        for instance, is_over in enumerate(self._are_over().tolist()):
            if is_over:
                self._reset(instance, None)
            else:
                self._step(instance, chosen, rewards, truncated, finals)
        info = {MASK: self._masks, OVER: self._are_over().repeat(len(self.lineup.names)), FINAL: finals}
        info |= {WAITING: self._waiting.copy(), "duration": durations}
        return self.lineup.batch(self._observations), rewards, ~self._playing & ~truncated, truncated, info

    def latest_numbers(self, row: int) -> dict[str, float]:
        """What its agent would report if the episode ended now. One that has left has reported already."""
        return dict(self._final_numbers(row, self._infos[row])) if self._playing[row] else {}

    def close_extras(self, **_: Any) -> None:
        self._cleanup.close()

    def _are_over(self) -> np.ndarray:
        return self._playing.reshape(len(self.envs), -1).sum(1) == 0

    def _actions_of_movers(self, actions: Any) -> dict[int, Any]:
        """By row."""
        each, rows = list(iterate(self.action_space, actions)), np.flatnonzero(self._playing & ~self._waiting)
        return {row: self.lineup.own_action(self._roles[row], each[row]) for row in rows.tolist()}

    def _reset(self, instance: int, seed: int | None) -> None:
        env, self._steps[instance] = self.envs[instance], 0
        try:
            observations, infos = _by_agent(env.reset(seed=seed), "observations", "infos")
            agents, moving = self._agents_and_movers(env)
            for name, row in self._rows[instance].items():
                self._playing[row], self._scores[row], self._infos[row] = name in agents, 0.0, {}
                self._waiting[row] = name in agents and name not in moving
                if name in moving:
                    self._see(row, name, observations, infos)
        except Exception as error:  # It is other people's code, and may raise anything.
            raise fault(place(self._settings.env_id, instance, 0), error) from error

    def _step(
        self, instance: int, actions: dict[int, Any], rewards: np.ndarray, truncated: np.ndarray, finals: list[Any]
    ) -> None:
        """Fills in this environment's rows of the last three."""
        env, rows = self.envs[instance], self._rows[instance]
        self._steps[instance] += 1
        chosen = {name: actions[row] for name, row in rows.items() if row in actions}
        try:
            result = _by_agent(env.step(chosen), "observations", "rewards", "terminations", "truncations", "infos")
            observations, own_rewards, terminations, truncations, infos = result
            if own_rewards and rows.keys().isdisjoint(own_rewards):
                raise BrokenEnvironment(f"returned the rewards {shown(own_rewards)}, whose keys are not its agents.")
            is_cut = self._steps[instance] == self._settings.max_episode_length
            agents, moving = self._agents_and_movers(env)
            for name, row in rows.items():
                has_ended = one_flag(terminations.get(name, False), "terminated")
                is_stopped = is_cut or one_flag(truncations.get(name, False), "truncated")
                has_played, plays_on = self._playing[row], name in agents and not (has_ended or is_stopped)
                self._playing[row], self._waiting[row] = plays_on, plays_on and name not in moving
                if has_played:
                    rewards[row] = one_number(own_rewards.get(name, 0.0), "reward")
                    self._scores[row] += rewards[row]
                    truncated[row] = is_stopped and not has_ended
                    finals[row] = () if plays_on else self._final_numbers(row, infos.get(name, {}))
                if (plays_on and name in moving) or name in observations:
                    self._see(row, name, observations, infos)
        except Exception as error:
            raise fault(place(self._settings.env_id, instance, self._steps[instance]), error, chosen) from error

    def _agents_and_movers(self, env: Any) -> tuple[set[Any], set[Any]]:
        agents = set(env.agents)
        if strangers := agents - self._rows[0].keys():
            raise BrokenEnvironment(f"added the agents {shown(strangers)}, which possible_agents must list too.")
        return agents, set(movers(env))

    def _see(self, row: int, name: Any, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> None:
        if name not in observations:
            raise BrokenEnvironment(f"gave no observation for {name!r}, which is among its agents and has to move.")
        role, observation, info = self._roles[row], observations[name], infos.get(name, {})
        self._observations[row], self._infos[row] = role.conform(observation), info
        if role.mask_source != "none":
            self._masks[row, role.options] = role.mask(observation, info, not self._playing[row])

    def _final_numbers(self, row: int, info: dict[str, Any]) -> tuple[tuple[str, float], ...]:
        return tuple((info_numbers(info) | self.lineup.final_numbers(self._roles[row], self._scores[row])).items())


def _by_agent(result: Any, *names: str) -> Sequence[Mapping[Any, Any]]:
    """What a reset or a step has returned, if it is one dict for each of the `names`."""
    if not isinstance(result, tuple | list) or len(result) != len(names):
        raise BrokenEnvironment(f"returned {shown(result)}, and not ({', '.join(names)}).")
    for name, part in zip(names, result, strict=True):
        if not isinstance(part, Mapping):
            raise BrokenEnvironment(f"returned {shown(part)} as {name}. Return a dict with an entry for each agent.")
    return result
