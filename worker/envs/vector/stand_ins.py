"""Batched simulators that stand in for one of Gymnasium's tasks in training, once they have played it alike."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from worker.common.errors import InputError
from worker.common.machine import cores
from worker.envs.extras import require_extra
from worker.envs.vector.base import Batch
from worker.envs.vector.pool import Pool
from worker.envs.vector.together import HalfCheetahs, Hoppers, Pendulums, Walkers
from worker.settings import Settings

log = logging.getLogger(__name__)

StandIn = Callable[[EnvSpec, int, int], Batch]
"""From the task, the number of environments and the time limit."""

_OUR_OWN: dict[str, StandIn] = {
    "Pendulum-v1": Pendulums,
    "Hopper-v5": Hoppers,
    "Walker2d-v5": Walkers,
    "HalfCheetah-v5": HalfCheetahs,
}
_QUICKER_IN_ENVPOOL = ("Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0")
"""On one core, that is. EnvPool's MuJoCo gains only from threads, and its Ant and Humanoids are other tasks."""
_IN_ENVPOOL = (*_QUICKER_IN_ENVPOOL, *_OUR_OWN, "CartPole-v1", "InvertedPendulum-v5", "Swimmer-v5")
_STEPS_TO_COMPARE, _LIMIT_TO_COMPARE, _TOLERANCE = 60, 30, 1e-4
"""Over longer episodes, rounding errors grow."""


def make_stand_in(spec: EnvSpec, settings: Settings, count: int) -> Batch | None:
    if not _obstacle(spec, settings):
        for kind in _candidates(spec.id, settings, count):
            if plays_alike(kind, spec):
                return kind(spec, count, settings.max_episode_length or spec.max_episode_steps or 0)
            log.warning("A batched simulator differs from the installed %s, and is not used.", spec.id)
    return None


def check_envpool(spec: EnvSpec, settings: Settings) -> None:
    require_extra("envpool", "--simulator envpool")
    if spec.id not in _IN_ENVPOOL:
        raise InputError(f"--simulator: EnvPool is known to give the same task only for {', '.join(_IN_ENVPOOL)}")
    if reason := _obstacle(spec, settings):
        raise InputError(f"--simulator: envpool cannot be used with {reason}")
    if not plays_alike(Pool, spec):
        raise InputError(f"--simulator: EnvPool's {spec.id} differs from that of the installed Gymnasium")


def _obstacle(spec: EnvSpec, settings: Settings) -> str | None:
    """What may make the task another than Gymnasium's own."""
    is_gymnasiums = str(spec.entry_point).startswith("gymnasium.envs.") and spec.max_episode_steps
    reasons = {
        "an id that was registered anew": not is_gymnasiums or spec.kwargs or spec.additional_wrappers,
        "--env-arg": settings.env_arg,
        "a wrapper": settings.wrapper,
        "--callback, which may set attributes": settings.callback,
        "--env-processes": settings.env_processes,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def plays_alike(kind: StandIn, spec: EnvSpec) -> bool:
    """Whether random actions have the same results, from each start that the stand-in draws."""
    plain: Any = gym.make(spec, max_episode_steps=_LIMIT_TO_COMPARE, disable_env_checker=True)
    with plain, closing(kind(spec, 1, _LIMIT_TO_COMPARE)) as batch:
        plain.action_space.seed(0)
        observations, has_ended = batch.reset(seed=0)[0], True
        for _ in range(_STEPS_TO_COMPARE):
            if has_ended:
                _start_at(plain, observations[0].astype(float))
            action = plain.action_space.sample()
            expected, results = plain.step(action)[:4], batch.step(np.array([action]))[:4]
            for own, other in zip(expected, results, strict=True):
                if np.shape(own) != other[0].shape or not np.allclose(own, other[0], _TOLERANCE, _TOLERANCE):
                    return False
            if has_ended := any(expected[2:]):
                observations = batch.step(np.array([action]))[0]
    return True


def _candidates(env_id: str, settings: Settings, count: int) -> Iterator[StandIn]:
    if settings.simulator == "envpool":
        require_extra("envpool", "--simulator envpool")
        yield partial(Pool, threads=min(count, max(1, cores() // settings.num_workers)))
    elif env_id in _OUR_OWN:
        yield _OUR_OWN[env_id]
    elif env_id in _QUICKER_IN_ENVPOOL and find_spec("envpool"):
        yield Pool


def _start_at(plain: gym.Env, observation: np.ndarray) -> None:
    """Begins an episode in the state that a first observation shows."""
    plain.reset(seed=0)
    env: Any = plain.unwrapped
    if hasattr(env, "model"):  # Where on the ground a body stands is not shown, and does not matter.
        state = np.pad(observation, (env.model.nq + env.model.nv - len(observation), 0))
        env.set_state(state[: env.model.nq], state[env.model.nq :])
    else:  # Each angle comes first, as its cosine and its sine.
        end = 2 * (len(observation) - len(env.state))
        env.state = np.concatenate([np.arctan2(observation[1:end:2], observation[:end:2]), observation[end:]])
