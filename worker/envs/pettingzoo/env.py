"""Parallel environments as one batch, with a row for each agent."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from worker.common.errors import InputError
from worker.envs.actions import ActionLayout
from worker.envs.conforming import conformer, info_numbers, one_flag, one_number
from worker.envs.guard import ABSENT, FINAL, OVER, checked_mask, fault, place
from worker.envs.observer import MASK
from worker.settings import Settings

_MOST_AGENTS = 4096


class AgentRows(VectorEnv):
    """The row of an agent that has left, or is yet to come, is terminated at every step, and so is no transition."""

    def __init__(self, make: Callable[[ExitStack], Any], count: int, settings: Settings) -> None:
        """`make` leaves the closing of its environment to the stack."""
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self._settings = settings
        with ExitStack() as cleanup:
            self._envs = [make(cleanup) for _ in range(count)]
            self.names = list(self._envs[0].possible_agents)
            self.max_cycles = int(getattr(getattr(self._envs[0], "unwrapped", self._envs[0]), "max_cycles", None) or 0)
            self.single_observation_space = _shared_space(self._envs[0].observation_space, self.names, "observation")
            self.single_action_space = _shared_space(self._envs[0].action_space, self.names, "action")
            self._layout = ActionLayout(self.single_action_space)
            self._cleanup = cleanup.pop_all()
        self.num_envs = rows = count * len(self.names)
        self.observation_space = batch_space(self.single_observation_space, rows)
        self.action_space = batch_space(self.single_action_space, rows)
        self._conform = conformer(self.single_observation_space)
        self._observations = list(iterate(self.observation_space, self._blank()))
        self._masks = np.ones((rows, sum(self._layout.sizes)), bool)
        self._playing = np.zeros(rows, bool)
        self._steps = [0] * count

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        for instance in range(len(self._envs)):
            self._reset(instance, None if seed is None else seed + instance)
        return self._batch(), {MASK: self._masks, ABSENT: ~self._playing}

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        own_actions = list(iterate(self.action_space, actions))
        rewards, truncated, finals = np.zeros(self.num_envs), np.zeros(self.num_envs, bool), [()] * self.num_envs
        for instance in range(len(self._envs)):
            if self._playing[list(self._rows(instance).values())].any():
                self._step(instance, own_actions, rewards, truncated, finals)
            else:
                self._reset(instance, None)
        is_over = ~self._playing.reshape(len(self._envs), -1).any(1).repeat(len(self.names))
        info = {MASK: self._masks, OVER: is_over, FINAL: finals}
        return self._batch(), rewards, ~self._playing & ~truncated, truncated, info

    def close_extras(self, **_: Any) -> None:
        self._cleanup.close()

    def _reset(self, instance: int, seed: int | None) -> None:
        env, self._steps[instance] = self._envs[instance], 0
        try:
            observations, infos = env.reset(seed=seed)
            for name, row in self._rows(instance).items():
                self._playing[row] = name in env.agents
                if self._playing[row]:
                    self._see(row, observations[name], infos.get(name, {}))
        except Exception as error:  # It is other people's code, and may raise anything.
            raise fault(place(self._settings.env_id, instance, 0), error) from error

    def _step(
        self, instance: int, actions: list[Any], rewards: np.ndarray, truncated: np.ndarray, finals: list[Any]
    ) -> None:
        """Fills in this environment's rows of the last three."""
        env, rows = self._envs[instance], self._rows(instance)
        self._steps[instance] += 1
        chosen = {name: actions[row] for name, row in rows.items() if self._playing[row]}
        try:
            observations, own_rewards, terminations, truncations, infos = env.step(chosen)
            is_cut = self._steps[instance] == self._settings.max_episode_length
            for name, row in rows.items():
                has_ended = one_flag(terminations.get(name, False), "terminated")
                is_stopped = is_cut or one_flag(truncations.get(name, False), "truncated")
                self._playing[row] = name in env.agents and not (has_ended or is_stopped)
                if name in chosen:
                    rewards[row] = one_number(own_rewards.get(name, 0.0), "reward")
                    truncated[row] = is_stopped and not has_ended
                    finals[row] = () if self._playing[row] else tuple(info_numbers(infos.get(name, {})).items())
                if self._playing[row] or name in observations:
                    self._see(row, observations[name], infos.get(name, {}))
        except Exception as error:
            raise fault(place(self._settings.env_id, instance, self._steps[instance]), error, chosen) from error

    def _see(self, row: int, observation: Any, info: dict[str, Any]) -> None:
        self._observations[row] = self._conform(observation)
        if (source := self._settings.action_mask) != "none":
            mask = observation[MASK] if source == "observation" else info.get(MASK)
            self._masks[row] = checked_mask(self._layout, mask, not self._playing[row])

    def _rows(self, instance: int) -> dict[Any, int]:
        return {name: row for row, name in enumerate(self.names, instance * len(self.names))}

    def _blank(self) -> Any:
        return create_empty_array(self.single_observation_space, self.num_envs)

    def _batch(self) -> Any:
        return concatenate(self.single_observation_space, self._observations, self._blank())


class Watched(gym.Env):
    """One parallel environment for `launch play`. Observations, actions and infos are dicts by agent."""

    def __init__(self, make: Callable[[ExitStack], Any]) -> None:
        self._cleanup = ExitStack()
        self._env = make(self._cleanup)
        self.metadata = self._env.metadata

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self._env.reset(seed=seed)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        env = self._env
        observations, rewards, _, _, infos = env.step({name: action[name] for name in env.agents})
        return observations, sum(rewards.values()) / len(env.possible_agents), not env.agents, False, infos

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._cleanup.close()


def _shared_space(space_of: Callable[[Any], gym.Space], names: Sequence[Any], kind: str) -> gym.Space:
    if not 0 < len(names) <= _MOST_AGENTS:
        raise InputError(f"--env-id: possible_agents must name 1 to {_MOST_AGENTS:,} agents, not {len(names):,}")
    first = space_of(names[0])
    for name in names:
        if space_of(name) != first:
            raise InputError(
                f"--env-id: one policy needs the same {kind} space for all agents, but {names[0]} has {first} and "
                f"{name} has {space_of(name)}. Pad them with a --wrapper."
            )
    return first
