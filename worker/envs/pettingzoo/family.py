"""PettingZoo, as general code sees it."""

import copy
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing
from functools import partial
from types import ModuleType
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from worker.common.action_kinds import Actions
from worker.common.errors import InputError
from worker.envs import make
from worker.envs.family import Family, Opponent
from worker.envs.observer import MASK, Observer, has_mask_entry
from worker.envs.pettingzoo.env import AgentRows
from worker.envs.pettingzoo.ids import find_factory, is_pettingzoo
from worker.envs.pettingzoo.lineup import lineup_of
from worker.envs.pettingzoo.match import Match, are_opposed, random_returns
from worker.envs.pettingzoo.turns import Turns, movers
from worker.envs.pettingzoo.watched import Watched
from worker.envs.task import Task
from worker.settings import Settings

_TWO_SIDED = {"eval_num": 100}
_MOST_STEPS_TO_MEET_ALL = 100


class PettingZoo(Family):
    name = "PettingZoo"
    flags = ("policies", "two_sided", "opponent_pool")
    refused = ("env_processes", "remotes")
    runs_users_code = True

    @classmethod
    def takes(cls, settings: Settings) -> bool:
        return is_pettingzoo(settings)

    def guards_each(self, envs: VectorEnv) -> bool:
        return True

    def actions(self, task: Task) -> Actions:
        return Actions.TURNS if task.takes_turns else Actions.AGENTS

    def observer(self, envs: VectorEnv, xp: ModuleType = np) -> Observer:
        return cast(AgentRows, envs).observer(xp)

    def defaults(self, task: Task, given: Collection[str]) -> dict[str, Any]:
        return super().defaults(task, given) | (_TWO_SIDED if self.settings.two_sided else {})

    def loop_detector(self, task: Task) -> None:
        """One agent's view may well repeat while the others get on."""

    def find_action_mask(self) -> str:
        with ExitStack() as cleanup:
            env = self._make(cleanup)
            if any(has_mask_entry(env.observation_space(name)) for name in env.possible_agents):
                return "observation"
            return "info" if any(MASK in info for info in _first_infos(env, self.settings)) else "none"

    def find_settings(self, given: Collection[str]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        with closing(AgentRows(self._make, 1, self.settings)) as envs:
            if "policies" not in given:
                by_role = lineup_of(envs.envs[0], self.settings.changed(policies="role"))
                found["policies"] = "role" if len(by_role.roles) > 1 else "shared"
            if "two_sided" not in given:
                found["two_sided"] = envs.num_envs == 2 and are_opposed(random_returns(envs))
        return found

    def make_vector(self, count: int, remote: str | None = None) -> VectorEnv:
        return self._rows(count, evaluates=False)

    def make_evaluation_vector(self, episodes: int, remote: str | None = None) -> VectorEnv:
        return self._rows(1 if self.settings.num_envs == 1 else self.evaluation_batch, evaluates=True)

    def seat(self, envs: VectorEnv, opponent: Opponent) -> None:
        cast(Match, envs).opponent = opponent

    def make_watchable(self, render_mode: str) -> gym.Env | None:
        with closing(Watched(self._make, self.settings)) as env:
            if render_mode not in env.metadata.get("render_modes", ()):
                return None
        return Watched(partial(self._make, render_mode=render_mode), self.settings)

    def player(self, policy: Any, env: gym.Env) -> Callable[[Any, Any], Any]:
        is_alone = policy.network.task.agents == 1
        return lambda observations, infos: {
            name: (policy if is_alone else policy[name])(own, infos.get(name, {}).get(MASK))
            for name, own in observations.items()
        }

    def intentions(self, policy: Any, env: gym.Env, observation: Any, info: Any) -> tuple[list[float], list[Any]]:
        return [], []

    def _rows(self, count: int, evaluates: bool) -> AgentRows:
        if self.settings.two_sided:
            return Match(self._make, count, self.settings, evaluates)
        return AgentRows(self._make, count, self.settings)

    def _make(self, cleanup: ExitStack, **extra: Any) -> Any:
        settings, (factory, registered) = self.settings, find_factory(self.settings)
        arguments = copy.deepcopy(registered) | self.arguments() | extra
        env = factory(**arguments, **make.index_argument(factory, arguments, settings, cleanup))
        env = cleanup.enter_context(closing(make.wrapped(env, *make.users_wrappers(settings))))
        if settings.two_sided and (agents := len(env.possible_agents)) != 2:
            raise InputError(f"--two-sided needs two agents, and {settings.env_id} has {agents:,}")
        return Turns(env, settings.max_episode_length) if hasattr(env, "agent_iter") else env


def _first_infos(env: Any, settings: Settings) -> Iterator[dict[str, Any]]:
    """Each agent's info at its first move, in one episode of random play without masks."""
    lineup, rng = lineup_of(env, settings), np.random.default_rng(0)
    roles, unseen = dict(zip(lineup.names, lineup.seats, strict=True)), set(lineup.names)
    infos = env.reset(seed=0)[1]
    for _ in range(_MOST_STEPS_TO_MEET_ALL):
        moving = movers(env)
        yield from (infos.get(name, {}) for name in unseen.intersection(moving))
        unseen.difference_update(moving)
        if not (unseen and moving):
            return
        legal = {name: np.ones(len(roles[name].options), bool) for name in moving}
        infos = env.step({name: roles[name].random_action(mask, rng) for name, mask in legal.items()})[4]
