"""Each environment of a batch in a process of its own."""

import multiprocessing
import pickle
import select
import sys
import time
import traceback
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import create_empty_array, iterate

from worker.common.errors import EnvironmentFault, InputError
from worker.common.nested import map_parts
from worker.common.seeds import derive_seed, seed_python_and_numpy
from worker.common.signals import ignore_requests_to_leave
from worker.envs.vector.base import BUSY, Batch, Pace, Result, Seeds
from worker.settings import Settings

_SECONDS_TO_END_A_STEP, _SECONDS_TO_CLOSE = 0.5, 2.0
_MILLISECONDS_AT_OWN_PACE = 25
"""The longest wait for any answer, since the rollout may have a deadline."""


class InProcesses(Batch):
    """Out of lockstep, a row whose answer is not there yet is busy, and the others go on."""

    def __init__(self, makers: Sequence[Callable[[], gym.Env]], settings: Settings, is_uneven: bool) -> None:
        self.is_uneven, self._env_id, self._patience = is_uneven, settings.env_id, settings.hang_timeout
        self._pipes: list[Connection] = []
        self._processes: list[Any] = []
        self._asked: dict[int, float] = {}
        """The rows that owe the result of a step or a reset, and since when."""
        self._early: dict[int, Any] = {}
        """Those results that had to be read, to get at the answer to a call."""
        self._poller = select.poll()
        try:
            self._start(makers)
            spaces = [self._receive(row) for row in range(len(makers))]
            if any(own[:2] != spaces[0][:2] for own in spaces):
                raise InputError(f"the instances of {self._env_id} differ in their spaces")
        except BaseException:
            self.close_extras()
            raise
        super().__init__(len(makers), *spaces[0])
        self._row_of = {pipe.fileno(): row for row, pipe in enumerate(self._pipes)}
        self._ended: set[int] = set()

    def reset(self, *, seed: Seeds = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        results = self._call_each("reset", [((), {"seed": own}) for own in self.seeds(seed)])
        self._observations = create_empty_array(self.single_observation_space, self.num_envs)
        self._infos: list[dict[str, Any]] = [{}] * self.num_envs
        for row, result in enumerate(results):
            self._keep(row, *result)
        for rows in self._asked, self._early, self._ended:
            rows.clear()
        return self._observations, self._info()

    def step(self, actions: Any) -> Result:
        if self.pace != Pace.FINISHING:
            for row, action in enumerate(iterate(self.action_space, actions)):
                self._ask(row, action)
        rewards, (terminated, truncated) = np.zeros(self.num_envs), np.zeros((2, self.num_envs), bool)
        busy = ~self.paused
        for row in self._answered():
            result = self._early.pop(row) if row in self._early else self._receive(row)
            del self._asked[row]
            self._keep(row, result[0], result[-1])
            busy[row] = False
            if row in self._ended:
                self._ended.remove(row)
            else:
                rewards[row], terminated[row], truncated[row] = result[1:4]
                self._ended |= {row} if result[2] or result[3] else set()
        for row in self._ended if self.pace == Pace.FINISHING else ():
            self._ask(row, None)  # It resets while the worker learns.
        return (
            self._observations,
            rewards,
            terminated,
            truncated,
            self._info() | ({BUSY: busy} if self.is_uneven else {}),
        )

    def call(self, name: str, *arguments: Any) -> list[Any]:
        """What that method returns, or that attribute holds, in each environment."""
        return self._call_each(name, [(arguments, {})] * self.num_envs)

    get_attr = call

    def close_extras(self, **_: Any) -> None:
        """One that is still in a step closes on SIGTERM."""
        for pipe in self._pipes:
            with suppress(OSError), pipe:
                pipe.send(None)
        for seconds, end in (_SECONDS_TO_END_A_STEP, BaseProcess.terminate), (_SECONDS_TO_CLOSE, BaseProcess.kill):
            deadline = time.monotonic() + seconds
            for process in self._processes:
                process.join(max(0.0, deadline - time.monotonic()))
                end(process)
        for process in self._processes:
            process.join()

    def _start(self, makers: Iterable[Callable[[], gym.Env]]) -> None:
        """By forking, since a fresh interpreter would run the caller's script again."""
        context, seed = multiprocessing.get_context("fork"), np.random.randint(2**30)
        for row, make in enumerate(makers):
            ours, theirs = context.Pipe()
            self._pipes.append(ours)
            self._poller.register(ours, select.POLLIN)
            with theirs:
                arguments = make, derive_seed(seed, row), theirs, self._pipes
                (process := context.Process(target=_serve, args=arguments, daemon=True)).start()
            self._processes.append(process)

    def _ask(self, row: int, action: Any) -> None:
        if row not in self._asked and not self.paused[row]:
            self._send(row, ("reset", (), {}) if row in self._ended else ("step", (action,), {}))
            self._asked[row] = time.monotonic()

    def _answered(self) -> Collection[int]:
        """The rows whose results count for this step. Reading one may still have to wait."""
        if not (self.is_uneven and self._asked):
            return list(self._asked)
        stepping = self._asked.keys() - self._ended
        if self.pace == Pace.FINISHING:
            return stepping
        # One that hangs must at last hold up the worker, whose silence is what gets it restarted.
        first, since = next(iter(self._asked.items()))
        rows = {*self._early, *([first] if time.monotonic() - since > self._patience else ())}
        rows |= stepping if self.pace == Pace.TOGETHER else set()
        timeout = 0 if rows else _MILLISECONDS_AT_OWN_PACE if self.pace == Pace.OWN else None
        return rows | {self._row_of[descriptor] for descriptor, _ in self._poller.poll(timeout)}

    def _call_each(self, name: str, arguments: Sequence[tuple[tuple[Any, ...], dict[str, Any]]]) -> list[Any]:
        for row, own in enumerate(arguments):
            if row in self._asked and row not in self._early:
                self._early[row] = self._receive(row)
            self._send(row, (name, *own))
        return [self._receive(row) for row in range(self.num_envs)]

    def _send(self, row: int, request: tuple[Any, ...]) -> None:
        with suppress(ConnectionError):  # Reading its answer says what has become of it.
            self._pipes[row].send_bytes(pickle.dumps(request))

    def _receive(self, row: int) -> Any:
        try:
            answer = self._pipes[row].recv()
        except (EOFError, ConnectionError):
            self._processes[row].join(_SECONDS_TO_END_A_STEP)
            status = self._processes[row].exitcode
            raise EnvironmentFault(f"{self._env_id} (instance {row}) ended its process with status {status}") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _keep(self, row: int, observation: Any, info: dict[str, Any]) -> None:
        map_parts(lambda rows, own: rows.__setitem__(row, own), self._observations, observation)
        self._infos[row] = info

    def _info(self) -> dict[str, Any]:
        info: dict[str, Any] = {}
        for row, own in enumerate(self._infos):
            info = self._add_info(info, own, row) if own else info
        return info


def _serve(make: Callable[[], gym.Env], seed: int, pipe: Connection, parents_ends: list[Connection]) -> None:
    for end in parents_ends:
        end.close()
    multiprocessing.current_process().daemon = False  # A daemon may have no children of its own.
    seed_python_and_numpy(seed)  # All forks would draw the same numbers from the global generators.
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(derive_seed(seed, "torch"))
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        if isinstance(env := _outcome(make), Exception):
            return pipe.send(env)
        try:
            pipe.send((env.observation_space, env.action_space, dict(env.metadata)))
            while request := pipe.recv():
                pipe.send_bytes(pickle.dumps(_outcome(_call, env, *request)))
        finally:
            ignore_requests_to_leave()
            env.close()


def _call(env: gym.Env, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    found = env.get_wrapper_attr(name)
    return found(*arguments, **keywords) if callable(found) else found


def _outcome(function: Callable[..., Any], *arguments: Any) -> Any:
    """Its result, or its error in a type that surely pickles."""
    try:
        return function(*arguments)
    except Exception as error:  # It is other people's code, and may raise anything.
        traceback.print_exc()
        is_ours = isinstance(error, EnvironmentFault | InputError)
        return error if is_ours else EnvironmentFault(f"{type(error).__name__}: {error}")
