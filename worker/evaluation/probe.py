"""Trying an environment out with a random policy."""

import resource
import time
from collections.abc import Collection
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Dict

from worker.algorithms.catalogue import able_algorithms
from worker.common.errors import EnvironmentFault, InputError
from worker.common.seeds import derive_seed
from worker.envs.batch import EnvBatch, observer_of
from worker.envs.families import family_of
from worker.envs.make import first_remote
from worker.envs.observer import Observer
from worker.envs.task import Task
from worker.evaluation.precision import boxes_of, lost_precision
from worker.run.metric import INFO, Metric
from worker.settings import Settings

_FEWEST_STEPS_OF_AN_ENDLESS_EPISODE = 1000
_STEPS_TO_COMPARE = 50
_LEAST_WAIT = 1e-3
"""In seconds. A step in another process costs a tenth of it."""
_MOST_SAMPLES, _MOST_SAMPLED_BYTES = 100, 50_000_000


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
    takes_turns: bool
    policies: dict[str, list[str]]
    """The agents of each, if there are several."""
    found: dict[str, Any] = field(default_factory=dict)
    """The settings that a launch takes from the environment."""
    steps: int = 0
    episodes: int = 0
    steps_per_second: float | None = None
    seconds_waiting: float = 0.0
    """For each step, with its share of the resets: how long the environment sleeps or waits for something else."""
    random_return: float | None = None
    episode_length: float | None = None
    seems_endless: bool = False
    seed_repeats: bool | None = None
    warnings: list[str] = field(default_factory=list)


def probe(
    settings: Settings, finds_mask: bool, effort: Effort | None, given: Collection[str] = ()
) -> tuple[Report, Task]:
    """Raises `InputError` with what is wrong. Without an `effort`, it learns only what the settings depend on."""
    settings = settings.changed(env_processes=False)
    try:
        if finds_mask:
            settings = settings.changed(action_mask=_action_mask(settings, will_play=effort is not None))
        found = {"action_mask": settings.action_mask} | family_of(settings).find_settings(given)
        report, task = _report(settings.changed(**found), effort)
        return replace(report, found=found | _for_waiting(settings.changed(**found), report, given)), task
    except InputError:
        raise
    except EnvironmentFault as fault:
        raise InputError(str(fault)) from fault
    except Exception as error:  # An environment is other people's code, and may raise anything.
        raise InputError(
            f"the environment {settings.env_id} cannot be made: {type(error).__name__}: {error}"
        ) from error


def _for_waiting(settings: Settings, report: Report, given: Collection[str]) -> dict[str, Any]:
    """Waits can overlap. Threads could do that too, but only processes are safe for anybody's code."""
    family = family_of(settings)
    if report.seconds_waiting < _LEAST_WAIT or not family.runs_users_code or "env_processes" in family.refused:
        return {}
    found = {"lockstep": False}
    if "env_processes" not in given and settings.num_envs > 1:
        with (
            suppress(EnvironmentFault, InputError),
            closing(EnvBatch(settings.changed(env_processes=True), 2, settings.seed, first_remote(settings))) as envs,
        ):
            envs.step(_random_actions(envs, np.random.default_rng(settings.seed)))
            found |= {"env_processes": True} if family.guards_each(envs.envs) else {}
    return {name: value for name, value in found.items() if name not in given}


def _action_mask(settings: Settings, will_play: bool) -> str:
    has_options = observer_of(settings).task.actions.choices
    try:
        return family_of(settings).find_action_mask() if has_options else "none"
    except Exception as error:
        if will_play:  # That explains it better.
            return "none"
        raise InputError(
            f"{settings.env_id} raised {type(error).__name__}: {error}, as it was reset to find its action mask. "
            "If it cannot run here, give --action-mask: none, info, method or observation."
        ) from error


def _report(settings: Settings, effort: Effort | None) -> tuple[Report, Task]:
    family = family_of(settings)

    def described(observer: Observer) -> Report:
        task = observer.task
        actions = Dict({group.name: group.task.action_space for group in task.groups}) or task.action_space
        spaces, able = (str(observer.observation_space), str(actions)), able_algorithms(family, task)
        policies = {group.name: list(group.agents) for group in task.groups}
        return Report(*spaces, settings.action_mask, task.agents, able, task.takes_turns, policies)

    if not (effort and family.takes_any_action):
        observer = observer_of(settings)
        return described(observer), observer.task
    with closing(EnvBatch(settings, 1, derive_seed(settings.seed, "check"), first_remote(settings))) as envs:
        report = _played(envs, described(envs.observer), effort)
        is_long = not report.episodes and report.steps >= _FEWEST_STEPS_OF_AN_ENDLESS_EPISODE
        report = replace(report, seems_endless=is_long and not envs.task.time_limit)
        return replace(report, seed_repeats=_trace(envs) == _trace(envs) if effort == THOROUGH else None), envs.task


def _played(envs: EnvBatch, report: Report, effort: Effort) -> Report:
    rng, began = np.random.default_rng(derive_seed(envs.settings.seed, "random policy")), time.monotonic()
    steps, episodes, ended_steps, waited, scores = 0, 0, 0, 0.0, list[float]()
    samples: list[dict[str, np.ndarray]] = []
    infos: list[dict[str, float]] = [{}]  # One for each episode, of all its agents.
    most_samples = min(_MOST_SAMPLES, max(2, _MOST_SAMPLED_BYTES // (2 * envs.count * envs.task.observation_bytes)))
    while episodes < effort.episodes and steps < (effort.steps if episodes else effort.most_steps):
        valid, wait = _timed_step(envs, _random_actions(envs, rng))
        waited += wait if steps else 0.0  # The first may load what the others need.
        steps += bool(valid.any())
        scores += envs.final_scores
        for numbers in envs.final_infos.values():
            infos[-1] |= numbers
        if len(samples) < most_samples:
            samples.append(dict(boxes_of(envs.observer.observation_space, envs.raw_observation)))
        if envs.over[: envs.task.agents].all():
            episodes, ended_steps = episodes + 1, steps
            infos.append({})
        if time.monotonic() - began > effort.seconds:
            break
    rate, warnings = steps / (time.monotonic() - began), list(lost_precision(samples))
    report = replace(report, steps=steps, episodes=episodes, steps_per_second=rate, warnings=warnings)
    report = replace(report, seconds_waiting=waited / max(1, steps))
    if not episodes:
        return report
    _check_metric(envs.settings, infos[:-1])
    return replace(report, random_return=float(np.mean(scores)), episode_length=ended_steps / episodes)


def _timed_step(envs: EnvBatch, actions: np.ndarray) -> tuple[np.ndarray, float]:
    """Which rows were valid, and the time off the CPU. Losing the CPU to other processes is no waiting."""

    def clocks() -> tuple[float, int]:
        return time.monotonic() - time.process_time(), resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw

    before, valid, after = clocks(), envs.step(actions).valid, clocks()
    return valid, max(0.0, after[0] - before[0]) if after[1] > before[1] else 0.0


def _check_metric(settings: Settings, infos: list[dict[str, float]]) -> None:
    """Unless evaluation plays a variant, which may report other numbers."""
    metric, keys = Metric.of(settings), [INFO + key for info in infos for key in info]
    fault = metric.fault(keys.count(metric.key), max(1, len(infos)), keys)
    if fault and metric.key.startswith(INFO) and not settings.eval_env_arg:
        raise InputError(f"--metric: in random play, {fault}")


def _trace(envs: EnvBatch) -> list[bytes]:
    """What follows from one seed and the same actions."""
    envs.reset(envs.settings.seed)
    rng, seen = np.random.default_rng(derive_seed(envs.settings.seed, "random policy")), list(envs.observation)
    for _ in range(_STEPS_TO_COMPARE):
        seen += [envs.step(_random_actions(envs, rng)).reward, *envs.observation]
    return [array.tobytes() for array in seen]


def _random_actions(envs: EnvBatch, rng: np.random.Generator) -> np.ndarray:
    return envs.task.actions.random(envs.count, rng, envs.task.legal(envs.observation[1]))
