"""A user's own vector environment, whatever its arrays and its autoreset mode."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from worker.common.errors import BrokenEnvironment
from worker.common.nested import map_parts, parts_of
from worker.envs.conforming import FINAL_INFO, conformer, shown
from worker.envs.guard import fault
from worker.envs.observer import MASK
from worker.envs.vector.base import BUSY, Batch, Pace, Result, Seeds

_OF_OPTIONS = ("duration", "_duration", "discounted_reward", "_discounted_reward")
_ALWAYS_READ = (MASK, *_OF_OPTIONS)
"""The rest of info is read only at an episode's end, which spares copies from a GPU."""
_FINAL_OBSERVATION = ("final_obs", "final_observation")


def adapted(env: VectorEnv, env_id: str) -> Batch:
    mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
    return (InNumPy if mode == AutoresetMode.NEXT_STEP else WithResetSteps)(env, env_id)


class InNumPy(Batch):
    """The environment gets its actions in the kind of array that its observations are, and on their device."""

    def __init__(self, env: VectorEnv, env_id: str) -> None:
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space, dict(env.metadata))
        self.env, self._env_id = env, env_id
        self._mode = env.metadata.get("autoreset_mode")
        self._conform = conformer(self.observation_space)
        self._ended = np.zeros(self.num_envs, bool)
        self._example: Any = None

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def reset(self, *, seed: Seeds = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._ended[:] = False
        return self._reset(seed=seed)

    def step(self, actions: Any) -> Result:
        _, rewards, terminated, truncated, info = result = self._step(actions)
        ended = terminated | truncated
        if not self._mode and (info.keys() & _FINAL_OBSERVATION or (self._ended & (ended | (rewards != 0))).any()):
            raise BrokenEnvironment(
                f"{self._env_id} does not seem to reset on the step after an episode ends. "
                'Say when it does, as in metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}.'
            )
        # Not every environment clears what it reports of a step that only resets.
        for column in result[1:4]:
            column[self._ended] = 0
        self._ended = terminated | truncated
        return result

    def close_extras(self, **_: Any) -> None:
        self.env.close()

    def _reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        try:
            observations, info = self.env.reset(**arguments)
            self._example = parts_of(observations)[0]
            return self._conform(map_parts(_in_numpy, observations)), _read(info, _ALWAYS_READ)
        except Exception as error:  # It is other people's code, and may raise anything.
            raise fault(f"{self._env_id}: reset()", error) from error

    def _step(self, actions: Any) -> Result:
        try:
            observations, rewards, *ends, info = self.env.step(map_parts(self._in_its_kind, actions))
            if len(ends) != 2:
                raise BrokenEnvironment("did not return (observations, rewards, terminated, truncated, info).")
            terminated, truncated = (self._column(flags, bool) for flags in ends)
            info = _read(info, info if (terminated | truncated).any() else _ALWAYS_READ)
            observations = self._conform(map_parts(_in_numpy, observations))
            return observations, self._column(rewards, float), terminated, truncated, info
        except Exception as error:
            raise fault(f"{self._env_id}: step()", error) from error

    def _column(self, values: Any, kind: type) -> np.ndarray:
        column: np.ndarray = np.array(_in_numpy(values), kind).ravel()
        if len(column) != self.num_envs:
            raise BrokenEnvironment(
                f"returned {shown(column)}, and not one value for each of its {self.num_envs} rows."
            )
        return column

    def _in_its_kind(self, array: np.ndarray) -> Any:
        example = self._example
        if _is_tensor(example):
            return sys.modules["torch"].as_tensor(array, device=example.device)
        return example.__array_namespace__().asarray(array) if hasattr(example, "__array_namespace__") else array


class WithResetSteps(InNumPy):
    """For one that starts the next episode at once, or when it is asked to. Each row still gets a step that resets it.

    No row can be stepped without the others. At their own pace, they are busy during that step. Where they must go on,
    the next episode begins without an action from the policy, and so that whole episode is skipped.
    """

    is_uneven = True

    def reset(self, *, seed: Seeds = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observations, self._info = super().reset(seed=seed)
        self._shown = self._latest = map_parts(np.array, observations)
        self._skipping = np.zeros(self.num_envs, bool)
        self._held: tuple[np.ndarray, Any] | None = None
        """The busy rows, and their actions."""
        return self._shown, self._info

    def step(self, actions: Any) -> Result:
        held, self._held, nothing = self._held, None, np.zeros(self.num_envs, bool)
        if self.pace == Pace.FINISHING:
            busy = ~nothing
        elif self._ended.any() and (self.pace == Pace.OWN or (self._ended | self._skipping).all()):
            busy, self._ended, self._shown = ~self._ended, nothing, self._latest
            self._held = busy, actions
        else:
            return self._play(_where(*held, actions) if held else actions)
        return self._shown, np.zeros(self.num_envs), nothing, nothing, self._info | {BUSY: busy}

    def _play(self, actions: Any) -> Result:
        observations, rewards, terminated, truncated, info = self._step(actions)
        over, skipping = terminated | truncated, self._skipping | self._ended
        final = observations = map_parts(np.array, observations)
        if over.any() and AutoresetMode(self._mode) == AutoresetMode.DISABLED:
            observations, first_info = self._reset(options={"reset_mask": over.copy()})
            observations, info = map_parts(np.array, observations), _overlaid(info, first_info, over, (MASK,))
        elif over.any():
            final = self._final_observations(info, over)
            info = _overlaid(info, info.get(FINAL_INFO, {}), over, _OF_OPTIONS)
        self._ended, self._skipping = over & ~skipping, skipping & ~over
        self._shown, self._latest, self._info = _where(self._ended, final, observations), observations, info
        ends = terminated & self._ended, truncated & self._ended
        return self._shown, np.where(skipping, 0, rewards), *ends, info | {BUSY: self._skipping}

    def _final_observations(self, info: dict[str, Any], over: np.ndarray) -> Any:
        """Where the environment does not report them, the ones before are the nearest."""
        reported = next((info[key] for key in _FINAL_OBSERVATION if key in info), self._latest)
        if not (isinstance(reported, list) or (isinstance(reported, np.ndarray) and reported.dtype == object)):
            return reported
        final = map_parts(np.array, self._latest)
        for row in np.flatnonzero(over):
            map_parts(lambda rows, own, row=row: rows.__setitem__(row, _in_numpy(own)), final, reported[row])
        return final


def _where(rows: np.ndarray, marked: Any, others: Any) -> Any:
    return map_parts(lambda other, own: np.where(rows, own.T, other.T).T.astype(other.dtype), others, marked)


def _overlaid(info: dict[str, Any], other: Any, rows: np.ndarray, keys: Iterable[str]) -> dict[str, Any]:
    found = other.keys() & keys if isinstance(other, Mapping) else ()
    return info | {key: _where(rows, other[key], info.get(key, other[key])) for key in found}


def _read(info: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    return {key: map_parts(_in_numpy, info[key]) for key in keys if key in info}


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _in_numpy(value: Any) -> Any:
    if _is_tensor(value):
        return (value.float() if value.dtype == sys.modules["torch"].bfloat16 else value).numpy(force=True)
    return np.asarray(value) if hasattr(value, "__array__") else value
