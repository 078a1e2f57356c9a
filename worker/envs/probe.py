"""Trying an environment out with a random policy."""

import time
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from worker.common.errors import EnvironmentFault, InputError
from worker.config.settings import Settings
from worker.envs.batch import EnvBatch, observer_of
from worker.envs.families import able_algorithms, family_of
from worker.envs.make import first_remote
from worker.envs.task import Task

_FEWEST_STEPS_OF_AN_ENDLESS_EPISODE = 1000
_STEPS_TO_COMPARE = 50


class Effort(NamedTuple):
    """Play stops at the first of these. `steps` counts only once an episode has ended."""

    episodes: int
    steps: int
    most_steps: int
    seconds: float


BRIEF, THOROUGH = Effort(3, 300, 10_000, 3.0), Effort(100, 20_000, 100_000, 5.0)


@dataclass(frozen=True)
class Report:
    """The fields of `launch check --json`."""

    observation_space: str
    action_space: str
    action_mask: str
    agents: int
    algorithms: list[str]
    steps: int = 0
    episodes: int = 0
    steps_per_second: float | None = None
    random_return: float | None = None
    episode_length: float | None = None
    seems_endless: bool = False
    seed_repeats: bool | None = None


def probe(settings: Settings, finds_mask: bool, is_thorough: bool) -> tuple[Report, Task]:
    """Raises `InputError` with what is wrong."""
    settings = settings.changed(alg="PPO", env_processes=False)  # It takes every action space as it is.
    try:
        settings = settings.changed(action_mask=_action_mask(settings)) if finds_mask else settings
        return _report(settings, is_thorough)
    except InputError:
        raise
    except EnvironmentFault as fault:
        raise InputError(str(fault)) from fault
    except Exception as error:  # An environment is other people's code, and may raise anything.
        raise InputError(
            f"the environment {settings.env_id} cannot be made: {type(error).__name__}: {error}"
        ) from error


def _action_mask(settings: Settings) -> str:
    has_options = observer_of(settings).task.actions.choices
    try:
        return family_of(settings).find_action_mask() if has_options else "none"
    except Exception:  # Playing comes next, and explains it.
        return "none"


def _report(settings: Settings, is_thorough: bool) -> tuple[Report, Task]:
    family = family_of(settings)
    with closing(EnvBatch(settings, 1, settings.seed, first_remote(settings))) as envs:
        task, spaces = envs.task, (envs.envs.single_observation_space, envs.envs.single_action_space)
        report = Report(
            str(spaces[0]), str(spaces[1]), settings.action_mask, task.agents, able_algorithms(family, task)
        )
        if not family.takes_any_action:
            return report, task
        report, terminates = _played(envs, report, THOROUGH if is_thorough else BRIEF)
        task = replace(task, terminates=terminates)
        is_long = not report.episodes and report.steps >= _FEWEST_STEPS_OF_AN_ENDLESS_EPISODE
        report = replace(report, seems_endless=is_long and not family.has_time_limit())
        return replace(report, seed_repeats=_trace(envs) == _trace(envs) if is_thorough else None), task


def _played(envs: EnvBatch, report: Report, effort: Effort) -> tuple[Report, bool]:
    """Also whether an episode terminated."""
    rng, began = np.random.default_rng(envs.settings.seed), time.monotonic()
    steps, episodes, ended_steps, scores = 0, 0, 0, list[float]()
    terminates = False
    while episodes < effort.episodes and steps < (effort.steps if episodes else effort.most_steps):
        step = envs.step(_random_actions(envs, rng))
        valid, terminates = step.valid, terminates or bool(step.terminated.any())
        steps += bool(valid.any())
        scores += envs.scores[envs.ended & valid].tolist()
        if envs.over.all():
            episodes, ended_steps = episodes + 1, steps
        if time.monotonic() - began > effort.seconds:
            break
    report = replace(report, steps=steps, episodes=episodes, steps_per_second=steps / (time.monotonic() - began))
    if not episodes:
        return report, terminates
    return replace(report, random_return=float(np.mean(scores)), episode_length=ended_steps / episodes), terminates


def _trace(envs: EnvBatch) -> list[bytes]:
    """What follows from one seed and the same actions."""
    envs.reset(envs.settings.seed)
    rng, seen = np.random.default_rng(0), list(envs.observation)
    for _ in range(_STEPS_TO_COMPARE):
        seen += [envs.step(_random_actions(envs, rng)).reward, *envs.observation]
    return [array.tobytes() for array in seen]


def _random_actions(envs: EnvBatch, rng: np.random.Generator) -> np.ndarray:
    return envs.task.actions.random(envs.count, rng, envs.task.legal(envs.observation[1]))
