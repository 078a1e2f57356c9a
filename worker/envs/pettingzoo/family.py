"""PettingZoo, as general code sees it."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, cast

import gymnasium as gym
from gymnasium.vector import VectorEnv

from worker.common.action_kinds import Actions
from worker.common.errors import InputError
from worker.common.imports import import_object
from worker.envs import make
from worker.envs.extras import require_extra
from worker.envs.family import Family
from worker.envs.observer import MASK, has_mask_entry
from worker.envs.pettingzoo.env import AgentRows, Watched
from worker.envs.task import Task
from worker.settings import Settings

_MODULE = re.compile(r"[\w.]+_v\d+")
"""How PettingZoo names the module of an environment."""
_FACTORY = "parallel_env"


class PettingZoo(Family):
    name = "PettingZoo"
    refused = ("env_processes", "remotes")
    runs_users_code = True

    @classmethod
    def takes(cls, settings: Settings) -> bool:
        env_id = settings.env_id
        if ":" not in env_id:
            return env_id not in gym.registry and bool(_MODULE.fullmatch(env_id))
        try:
            found = import_object(env_id, settings.directory)
        except InputError:
            return False
        zoo = sys.modules.get("pettingzoo")
        is_its_class = zoo and isinstance(found, type) and issubclass(found, zoo.ParallelEnv | zoo.AECEnv)
        return bool(is_its_class) or env_id.endswith(f":{_FACTORY}")

    def guards_each(self, envs: VectorEnv) -> bool:
        return True

    def actions(self, task: Task) -> Actions:
        return Actions.AGENTS

    def agents(self, envs: VectorEnv) -> int:
        return len(cast(AgentRows, envs).names)

    def time_limit(self, envs: VectorEnv) -> int:
        limits = self.settings.max_episode_length, cast(AgentRows, envs).max_cycles
        return min(filter(None, limits), default=0)

    def loop_detector(self, task: Task) -> None:
        """One agent's view may well repeat while the others get on."""

    def find_action_mask(self) -> str:
        with ExitStack() as cleanup:
            env = self._make(cleanup)
            if has_mask_entry(env.observation_space(env.possible_agents[0])):
                return "observation"
            return "info" if any(MASK in info for info in env.reset(seed=0)[1].values()) else "none"

    def make_vector(self, count: int, remote: str | None = None) -> VectorEnv:
        return AgentRows(self._make, count, self.settings)

    def make_watchable(self, render_mode: str) -> gym.Env | None:
        with closing(Watched(self._make)) as env:
            if render_mode not in env.metadata.get("render_modes", ()):
                return None
        return Watched(partial(self._make, render_mode=render_mode))

    def player(self, new_policy: Callable[[], Callable[..., Any]], env: gym.Env) -> Callable[[Any, Any], Any]:
        policies = defaultdict[Any, Callable[..., Any]](new_policy)  # Each agent has a memory of its own.
        return lambda observations, infos: {
            name: policies[name](own, infos.get(name, {}).get(MASK)) for name, own in observations.items()
        }

    def _make(self, cleanup: ExitStack, **extra: Any) -> Any:
        settings, arguments = self.settings, self.arguments() | extra
        require_extra("pettingzoo", settings.env_id)
        path = settings.env_id if ":" in settings.env_id else f"{settings.env_id}:{_FACTORY}"
        factory = import_object(path, settings.directory)
        env = factory(**arguments, **make.index_argument(factory, arguments, settings, cleanup))
        env = cleanup.enter_context(closing(make.wrapped(env, *make.users_wrappers(settings))))
        if hasattr(env, "agent_iter"):
            raise InputError(
                f"--env-id: the agents of {settings.env_id} take turns. Name a parallel environment, such as "
                "pettingzoo.utils.turn_based_aec_to_parallel makes of it."
            )
        return env
