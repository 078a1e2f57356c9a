"""A batch of environments, in the terms that algorithms learn from."""

import logging
from collections.abc import Callable
from contextlib import closing, nullcontext
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import iterate

from worker.common.directories import is_working_in, working_in
from worker.common.errors import BrokenEnvironment, EnvironmentFault, RunFailed
from worker.common.stopwatch import Stopwatch
from worker.envs.conforming import FINAL_INFO, conformer, first_not_finite, has_choices, info_numbers, info_of_row
from worker.envs.families import family_of
from worker.envs.guard import ABSENT, FINAL, HAS_OPTIONS, OVER, WAITING, place
from worker.envs.make import first_remote
from worker.envs.novelty import FirstVisits
from worker.envs.observer import MASK, Observer
from worker.envs.task import Task
from worker.envs.vector.base import BUSY, Batch, Pace
from worker.run.metric import SUCCESSES
from worker.settings import Settings

log = logging.getLogger(__name__)

_open: list["EnvBatch"] = []


class Step(NamedTuple):
    """Each is [N]."""

    reward: np.ndarray
    """For learning: discounted within the option, clipped if the family does so, with any bonus, and scaled."""
    duration: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    valid: np.ndarray
    """False where the step is no transition: it only reset an ended episode, or the row was busy."""


class EnvBatch:
    """After an episode's last step, `observation` is its true final one. The next step ignores the action.

    Where an environment has several agents, each is a row of the batch.
    """

    def __init__(
        self,
        settings: Settings,
        count: int,
        seed: int,
        remote: str | None = None,
        evaluates: bool = False,
        before_reset: Callable[[VectorEnv], object] = lambda _: None,
    ) -> None:
        """If it `evaluates`, `count` is the number of episodes to play, and the family picks the batch's size."""
        self.family = family = family_of(settings)
        self._at_home = nullcontext if is_working_in(settings.directory) else partial(working_in, settings.directory)
        with self._at_home():
            self.envs = (family.make_evaluation_vector if evaluates else family.make_vector)(count, remote)
        self.settings = settings
        self.count = self.envs.num_envs
        self.is_uneven = isinstance(self.envs, Batch) and self.envs.is_uneven
        """Whether rows may be busy in a step. Such a step is not valid, and has no duration."""
        self.steps_taken = 0
        self.stopwatch = Stopwatch("acting")
        """A worker puts its own here."""
        self._ones = np.ones(self.count, np.float32)
        self._metrics: dict[str, tuple[float, float]] = {}
        self._failure: dict[str, float] = {}
        """What an episode that says nothing of success counts as, once another has."""
        self._rewards, self._steps = 0.0, 0
        self._is_checked = family.is_checked or bool(settings.wrapper)
        self._first_visits = FirstVisits(self.count) if settings.novelty_bonus and not evaluates else None
        self.on_step: Callable[[Any, Step, np.ndarray], None] | None = None
        """Hears of each step: the actions as the environments got them, the result, and the rows that count."""
        _open.append(self)
        try:
            self.observer = family.observer(self.envs)
            self._has_options = self.envs.metadata.get(HAS_OPTIONS, False)
            is_unguarded = self._is_checked and not family.guards_each(self.envs)
            space = self.envs.observation_space
            self._conform = conformer(space) if is_unguarded and has_choices(space) else None
            self.task = self.observer.task
            before_reset(self.envs)
            self.reset(seed)
        except BaseException:
            self.close()
            raise

    def reset(self, seed: int, period: int = 0) -> None:
        """With a `period`, environments that far apart start alike where they can."""
        seeds = self.family.periodic_seeds(self.envs, seed, period) if period else seed
        with self._at_home(), self.stopwatch.timing("environment"):
            observation, info = self.envs.reset(seed=seeds)
        self.lengths = np.zeros(self.count, int)
        self.rewards = np.zeros(self.count)
        """The last step's, raw."""
        self.scores = np.zeros(self.count)
        """The raw return of each current or just ended episode."""
        self.ended = info.get(ABSENT, np.zeros(self.count, bool))
        self.over = np.zeros(self.count, bool)
        """Where the whole environment's episode has just ended, and not only an agent's."""
        self.final_scores: list[float] = []
        """Of the episodes that have just ended."""
        self.final_infos: dict[int, dict[str, float]] = {}
        """By row, the numbers in the info of the episodes that have just ended."""
        self._observe(observation, info)
        self.busy = np.zeros(self.count, bool)
        """Of an uneven batch, the rows that had no result in the last step."""
        if self._first_visits:
            self._first_visits(self.observation[0], self.observation[1], np.ones(self.count, bool))

    @property
    def steps_under_way(self) -> int:
        """Of all episodes that have not ended."""
        return int(self.lengths[~self.ended].sum())

    def step(self, actions: np.ndarray, counted: np.ndarray | None = None, pace: Pace = Pace.TOGETHER) -> Step:
        """Only the rows that are `counted`, by default all, enter the metrics. The `pace` is for an uneven batch.

        On a quick simulator each NumPy call here counts, so what a run does not use is skipped.
        """
        if actions.dtype.kind == "f" and not _is_finite(actions) and np.isnan(actions).any():
            raise RunFailed(  # The environment would get the blame.
                "The policy's actions are not finite, since its weights have blown up. Lower --lr and resume."
            )
        observation, score, terminated, truncated, info = self._simulate(
            taken := self.task.actions.decode(actions), pace
        )
        valid = goes_on = ~self.ended
        ended, duration, reward = terminated | truncated, self._ones, score
        if self._has_options:
            duration = np.where(valid, _reported(info, "duration", duration), 1).astype(np.float32)
            reward = _reported(info, "discounted_reward", score)
        if self.is_uneven:
            self.busy = busy = info[BUSY]
            valid, goes_on, ended, duration = valid & ~busy, valid | busy, ended | self.ended & busy, duration * ~busy
        self.ended, self.over = ended, info.get(OVER, ended)
        self.lengths = (self.lengths + valid) * goes_on
        self._observe(observation, info)
        step = Step(self._for_learning(reward, goes_on), duration, terminated.copy(), truncated.copy(), valid)
        if self._is_checked and not (_is_finite(step.reward) and _is_finite(score) and _is_finite(duration)):
            self._refuse_numbers(
                {"the reward": score, "the reward to learn from": step.reward, "the duration": duration}
            )
        self.rewards, self.scores = score, (self.scores + score) * goes_on
        self._count(score, counted := valid if counted is None else valid & counted, info)
        if self.on_step:
            self.on_step(taken, step, counted)
        return step

    def latest_numbers(self, row: int) -> dict[str, float]:
        """Those in the last step's info, for an episode that is given up before its end."""
        if not self._is_checked:
            return {}
        if OVER in self.info:
            return self.envs.latest_numbers(row)  # type: ignore[attr-defined]
        if self.family.guards_each(self.envs):
            return self.envs.get_attr("latest_numbers")[row]  # type: ignore[attr-defined]
        return _final_numbers(self.info, row)

    def take_metrics(self) -> dict[str, tuple[float, float]]:
        """Totals and counts since the last call. Unlike a return, the reward per step needs no episode to end."""
        metrics = self._metrics | ({"train/reward_per_step": (self._rewards, self._steps)} if self._steps else {})
        self._metrics, self._rewards, self._steps = {}, 0.0, 0
        return metrics

    def close(self) -> None:
        if self in _open:
            _open.remove(self)
            with self._at_home():
                self.envs.close()

    def _simulate(self, actions: Any, pace: Pace) -> tuple[Any, ...]:
        if self.is_uneven:
            cast(Batch, self.envs).pace = pace
        outer = self.stopwatch.switch("environment")
        try:
            with self._at_home():
                return self.envs.step(actions)
        finally:
            self.stopwatch.switch(outer)

    def _for_learning(self, reward: np.ndarray, goes_on: np.ndarray) -> np.ndarray:
        if self.family.clips_rewards:
            reward = np.sign(reward)
        if self._first_visits:
            reward = reward + self.settings.novelty_bonus * self._first_visits(*self.observation, ~goes_on)
        return (reward if self.settings.reward_scale == 1 else self.settings.reward_scale * reward).astype(np.float32)

    def _observe(self, observation: Any, info: dict[str, Any]) -> None:
        self.info = info
        self.raw_observation = observation
        """As the environments gave it. Their next step may overwrite it."""
        self.waiting = info.get(WAITING)
        """In a turn-based game, the rows whose next action will be ignored."""
        if self._conform:
            try:
                self._conform(observation)
            except BrokenEnvironment as error:
                raise BrokenEnvironment(f"{self.settings.env_id} {error}") from None
        masks = info.get(MASK, np.ones((self.count, sum(self.task.actions.sizes)))) if self.task.is_masked else None
        image, vector = self.observation = self.observer(observation, self.count, masks)
        if self._is_checked and not (_is_finite(vector) and (image.dtype == np.uint8 or _is_finite(image))):
            for row, own in enumerate(iterate(self.envs.observation_space, observation)):
                if entry := first_not_finite(self.envs.single_observation_space, own):
                    raise self._fault(row, entry)

    def _refuse_numbers(self, columns: dict[str, np.ndarray]) -> None:
        for name, values in columns.items():
            for row in np.flatnonzero(~np.isfinite(values)).tolist():
                raise self._fault(row, f"{values[row]} as {name}")

    def _fault(self, row: int, value: str) -> EnvironmentFault:
        source = place(self.settings.env_id, row // self.task.agents, int(self.lengths[row]))
        return EnvironmentFault(f"{source} returned {value}. Every number must be a finite float32.")

    def _count(self, rewards: np.ndarray, counted: np.ndarray, info: dict[str, Any]) -> None:
        self._rewards += float(rewards.dot(counted))
        self._steps += (steps := int(np.count_nonzero(counted)))
        self.steps_taken += steps
        rows = (self.ended & counted).nonzero()[0].tolist()
        self.final_scores = [float(self.scores[row]) for row in rows]
        self.final_infos = {row: _final_numbers(info, row) for row in rows if self._is_checked and info}
        for numbers in self.final_infos.values():
            self._failure |= dict.fromkeys(numbers.keys() & SUCCESSES, 0.0)
            for key, value in (self._failure | numbers).items():
                total, count = self._metrics.get(f"train/info/{key}", (0.0, 0))
                self._metrics[f"train/info/{key}"] = total + value, count + 1


def close_all() -> None:
    """Every batch that this process has made, so that simulators can let go of their ports and children."""
    for envs in list(_open):
        try:
            envs.close()
        except Exception:
            log.exception("%s could not be closed.", envs.settings.env_id)


def observer_of(settings: Settings, xp: Any = np) -> Observer:
    family = family_of(settings.changed(env_processes=False))
    with working_in(settings.directory), closing(family.make_vector(1, first_remote(settings))) as envs:
        return family.observer(envs, xp)


def task_of(settings: Settings) -> Task:
    return observer_of(settings).task


def _reported(info: dict[str, Any], key: str, otherwise: np.ndarray) -> np.ndarray:
    """Gymnasium marks under `_key` which environments reported `key`."""
    return np.where(info.get(f"_{key}", True), info[key], otherwise) if key in info else otherwise


def _final_numbers(info: dict[str, Any], row: int) -> dict[str, float]:
    if FINAL in info:
        return dict(info[FINAL][row] or ())
    numbers = info_numbers(info_of_row(info.get(FINAL_INFO, info), row))
    return {key: value for key, value in numbers.items() if key != BUSY}


def _is_finite(values: np.ndarray) -> bool:
    """On a few numbers, `all` takes three times as long."""
    return np.count_nonzero(np.isfinite(values)) == values.size
