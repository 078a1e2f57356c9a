"""A family of environments owns its quirks. This one is that of plain Gymnasium, and the base of the others."""

from collections.abc import Callable, Collection
from contextlib import closing
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv, VectorEnv

from worker.common.action_kinds import Actions
from worker.common.errors import InputError
from worker.common.flags import long_flag
from worker.envs import make
from worker.envs.observer import MASK, Observer, has_mask_entry
from worker.envs.stuck import ExactLoop, LoopDetector
from worker.envs.task import Task
from worker.envs.vector import choice
from worker.envs.vector.base import Batch
from worker.envs.vector.processes import InProcesses
from worker.envs.vector.stand_ins import check_envpool
from worker.envs.vector.users import InNumPy
from worker.settings import Settings

_LONGEST_EVALUATION_WITHOUT_A_LIMIT = 10_000

Opponent = Callable[[tuple[np.ndarray, np.ndarray], list[int], np.ndarray], np.ndarray]
"""From a batch's images and vectors, the rows to move, and a mask of those yet to move in their game, to actions."""


class Moment(NamedTuple):
    """Of an episode that somebody watches."""

    score: float
    action_values: list[float]
    """Empty if the policy has none, or the episode is over."""
    plan: list[int]


class Family:
    name: ClassVar[str] = "Gymnasium"
    flags: ClassVar[tuple[str, ...]] = ()
    """Those that only this family takes."""
    models: ClassVar[tuple[str, ...]] = ()
    """The values of --model that fit only this family."""
    refused: ClassVar[tuple[str, ...]] = ()
    """General flags that it cannot honour."""
    default_algorithm: ClassVar[str] = "PPO"
    """The one most likely to learn its tasks."""
    action_names: ClassVar[tuple[str, ...]] = ()
    original_algorithms: ClassVar[tuple[str, ...]] = ()
    """Those that get the defaults of the original VPN code here."""
    evaluation_batch: ClassVar[int] = 10
    clips_rewards: ClassVar[bool] = False
    truncation_is_a_cap: ClassVar[bool] = False
    """A task's own time limit is usually part of it, and does not count as cutting an episode short."""
    is_checked: ClassVar[bool] = True
    """Its environments may be anybody's. What they return is checked, and the numbers in their info are kept."""
    takes_any_action: ClassVar[bool] = True
    """A random policy can play it, with no more than an action mask to go by."""
    can_duel: ClassVar[bool] = False
    """A person can take the opponent's place."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @staticmethod
    def claims(env_id: str) -> bool:
        return True

    @classmethod
    def takes(cls, settings: Settings) -> bool:
        return cls.claims(settings.env_id)

    @property
    def runs_users_code(self) -> bool:
        """It may crash its process, or allow only one instance in it."""
        is_foreign = self.is_checked and not str(self.spec().entry_point).startswith("gymnasium.envs.")
        return is_foreign or bool(self.settings.wrapper)

    @property
    def has_opponent(self) -> bool:
        """Episodes are won, drawn or lost."""
        return self.can_duel or self.settings.two_sided

    def time_limit(self, envs: VectorEnv) -> int:
        """The most steps of an episode, or 0 if no limit is declared."""
        return self.settings.max_episode_length or self.spec().max_episode_steps or 0

    def find_action_mask(self) -> str:
        """A value of --action-mask."""
        if not self.is_checked:
            return "none"
        with closing(self.make_single() if self.spec().entry_point else self.make_vector(1)) as env:
            if isinstance(env, gym.Env) and env.has_wrapper_attr("action_masks"):
                return "method"
            space = getattr(env, "single_observation_space", env.observation_space)
            return "observation" if has_mask_entry(space) else "info" if MASK in env.reset(seed=0)[1] else "none"

    def find_settings(self, given: Collection[str]) -> dict[str, Any]:
        """Those of the family's flags that a launch learns from the environment, unless they are `given`."""
        if not (self.is_checked and (spec := self.spec()).vector_entry_point):
            return {}
        with closing(self.make_vector(1, make.first_remote(self.settings))) as envs:
            size, spaces = envs.num_envs, (envs.single_observation_space, envs.single_action_space)
        if size > 1:
            if "num_envs" in given and self.settings.num_envs != size:
                raise InputError(f"--num-envs: {self.settings.env_id} always has {size}. Let it take num_envs.")
            return {"num_envs": size}
        if not spec.entry_point or "simulator" in given:
            return {}
        with closing(self.make_single()) as plain:
            return {} if (plain.observation_space, plain.action_space) == spaces else {"simulator": "plain"}

    def recorded(self) -> Settings:
        """Settings that no longer depend on a user's file, or on the defaults of this version."""
        return self.settings

    def defaults(self, task: Task, given: Collection[str]) -> dict[str, Any]:
        """The family's row of the table of defaults. `given` names the flags that a user or a preset has set."""
        is_unlimited = self.is_checked and not task.time_limit
        return {"eval_max_steps": _LONGEST_EVALUATION_WITHOUT_A_LIMIT} if is_unlimited else {}

    def observer(self, envs: VectorEnv, xp: ModuleType = np) -> Observer:
        spaces = envs.single_observation_space, envs.single_action_space
        return Observer(*spaces, xp, self.settings, time_limit=self.time_limit(envs))

    def guards_each(self, envs: VectorEnv) -> bool:
        """Whether each environment's own results are checked, which a native vector form does not allow."""
        return isinstance(envs, SyncVectorEnv | InProcesses)

    def actions(self, task: Task) -> Actions:
        if task.actions.choices:
            return Actions.DISCRETE if task.is_discrete else Actions.COMPOUND
        return Actions.BOX if task.actions.bounded.all() else Actions.UNBOUNDED

    def check(self) -> None:
        for name in self.refused:
            if getattr(self.settings, name):
                raise InputError(f"{long_flag(name)} cannot be used with {self.settings.env_id}")
        if self.settings.simulator == "envpool":
            check_envpool(self.spec(), self.settings.for_training())

    def spec(self) -> EnvSpec:
        return make.find_spec(self.settings)

    def arguments(self) -> dict[str, Any]:
        return make.env_arguments(self.settings)

    def make_vector(self, count: int, remote: str | None = None) -> VectorEnv:
        """`count` environments that reset on the step after their episode ends."""
        return choice.make_vector(self.spec(), self._all_arguments(remote), self.settings, count, self.wrap)

    def make_evaluation_vector(self, episodes: int, remote: str | None = None) -> VectorEnv:
        """For playing that many episodes, one in each environment at a time. Their starts depend on its size."""
        is_alone = remote or (self.settings.num_envs == 1 and self.runs_users_code)
        keeps_form = self.settings.simulator == "vector" or not self.is_checked
        plain = self.settings.changed(simulator="vector" if keeps_form else "plain", lockstep=True)
        return type(self)(plain).make_vector(1 if is_alone else self.evaluation_batch, remote)

    def seat(self, envs: VectorEnv, opponent: Opponent) -> None:
        """Lets it play the other side of a --two-sided game."""
        raise NotImplementedError

    def player(self, policy: Any, env: gym.Env) -> Callable[[Any, Any], Any]:
        """For a watchable environment and a loaded `policy`: from an observation and its info to the action."""
        return lambda observation, info: policy(observation, self._mask_of(env, info))

    def intentions(self, policy: Any, env: gym.Env, observation: Any, info: Any) -> tuple[list[float], list[Any]]:
        """What the `player` is about to weigh."""
        return policy.intentions(observation, self._mask_of(env, info))

    def _mask_of(self, env: gym.Env, info: Any) -> Any:
        """The legal actions of a watchable environment, unless its observation has them or it has no mask."""
        return env.get_wrapper_attr("action_masks")() if self.settings.action_mask == "method" else info.get(MASK)

    def loop_detector(self, task: Task) -> LoopDetector | None:
        """For one greedy episode. A time limit makes one needless, and its full length is part of the score."""
        return None if task.time_limit else ExactLoop()

    def make_single(self, **extra: Any) -> gym.Env:
        arguments = self._all_arguments(make.first_remote(self.settings)) | extra
        return make.wrapped(make.make_single(self.spec(), arguments, self.settings), self.wrap)

    def wrap(self, env: gym.Env) -> gym.Env:
        """The family's own wrapper, which goes around the user's."""
        return env

    def make_watchable(self, render_mode: str) -> gym.Env | None:
        """One environment that renders in that mode, if it can."""
        if self.spec().entry_point is None:
            return None
        with closing(self.make_single()) as env:
            if render_mode not in env.metadata.get("render_modes", ()):
                return None
        return self.make_single(render_mode=render_mode)

    def periodic_seeds(self, envs: VectorEnv, seed: int, period: int) -> Any:
        """With which environments `period` apart start alike, unless a native vector form draws for them all."""
        takes_several = isinstance(envs, SyncVectorEnv | Batch) and not isinstance(envs, InNumPy)
        return [seed + index % period for index in range(envs.num_envs)] if takes_several else seed

    def baselines(self) -> dict[str, Callable[[Any, np.ndarray], np.ndarray | None]]:
        """Each scores the marked episodes of a freshly reset `EnvBatch`, or gives up with None. Only the last plays."""
        return {}

    def draw(self, env: gym.Env, moment: Moment) -> Any:
        """Something that rich can print, of an environment in the render mode ansi."""
        from rich.text import Text

        return Text.from_ansi(f"{env.render()}\nscore {moment.score:.1f}")

    def duel(self, act: Callable[[Any], int], games: int, seed: int) -> None:
        raise InputError(f"{self.settings.env_id} has no opponent")

    def _all_arguments(self, remote: str | None) -> dict[str, Any]:
        arguments, settings = self.arguments(), self.settings
        if settings.max_episode_length:
            arguments["max_episode_steps"] = settings.max_episode_length
        if remote is not None:
            spec = self.spec()
            if not make.accepts(spec.entry_point or spec.vector_entry_point, "remote"):
                raise InputError(f"--remotes: the environment {settings.env_id} takes no remote= argument")
            arguments["remote"] = remote
        return arguments
