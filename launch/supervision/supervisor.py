"""Keeping a run's processes alive, and deciding when that is no longer worth it."""

import contextlib
import logging
import math
import signal
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

import psutil

from launch.backends.base import Backend
from launch.backends.forking import ForkServer
from launch.backends.plan import ONLOOKERS, ProcessSpec, plan
from launch.backends.signalling import (
    STACK_DUMP_SIGNAL,
    descendants,
    find,
    is_alive,
    kill_left_behind,
    reap,
    send,
    wait_until,
)
from launch.supervision.health import Health
from worker.common.errors import RunFailed
from worker.common.files import last_lines
from worker.common.machine import this_machine
from worker.run.folder import RunFolder
from worker.run.records import Record
from worker.run.state import ProcessFacts, ProcessReport, Supervision

log = logging.getLogger(__name__)

_SECONDS_OF_A_STABLE_LIFE = 60.0
_PAUSE_AFTER_A_SECOND_FAILURE = 2.0
"""Otherwise a simulator that is away for a few seconds would use up every restart."""
_MOST_EXAMINED_PER_TICK = 64
_SECONDS_OF_STARTS_PER_TICK = 1.0
"""Starting many workers on few cores takes long, and a supervisor that is silent meanwhile would count as lost."""


@dataclass
class SupervisedProcess:
    spec: ProcessSpec
    restarts: int = 0
    failures: int = 0
    """Deaths since it last lived long enough to be trusted."""
    is_ready: bool = False
    was_ready: bool = False
    given_up: bool = False
    process: psutil.Process | None = None
    health: Health = field(default_factory=Health)
    unexamined: float = 0.0
    """Seconds since it was last looked at."""
    due_at: float | None = None
    """When it may start, if it waits to."""

    def describe(self) -> ProcessReport:
        state = "frozen" if self.health.frozen else "running" if self.is_ready else "starting"
        pid, load = self.process.pid if self.process else None, (round(self.health.cpu, 1), self.health.memory)
        return ProcessReport(
            pid, state if pid or self.due_at is not None else "exited", self.restarts, *load, self.given_up
        )


class Supervisor:
    """Of one machine. It takes over the processes that are already running, and starts the others."""

    def __init__(self, folder: RunFolder, name: str, backend: Backend, report: Record[Supervision]) -> None:
        self._folder = folder
        run = folder.read_run()
        self._settings, self.identity = run.settings, folder.identity(run.launch_id)
        self._backend = backend
        self._fork_server = ForkServer(folder, self._settings)
        self._ticks, self._tick_began = 0, 0.0
        self._exits: dict[int, int] = {}
        self._report = report
        self._earlier = report.read()
        self._own = SupervisedProcess(
            plan(self._settings, folder, [name])[0], self._earlier_restarts(name) + bool(self._earlier.processes)
        )
        self._own.process, self._own.is_ready = psutil.Process(), True
        self._supervised: list[SupervisedProcess] = []
        self.has_trained: bool = folder.supervision.read().has_trained
        self._tester_died_on: int | None = None

    def processes(self) -> dict[str, psutil.Process]:
        return {supervised.spec.name: supervised.process for supervised in self._supervised if supervised.process}

    def take_on(self, specs: Iterable[ProcessSpec]) -> None:
        """Those that are new. One that comes after the first has moved here."""
        known = {supervised.spec.name for supervised in self._supervised}
        for supervised in (
            SupervisedProcess(spec, self._earlier_restarts(spec.name)) for spec in specs if spec.name not in known
        ):
            # Whatever died while there was no supervisor is about to be restarted.
            if (known or self._earlier.processes) and self._folder.lock(supervised.spec.name).holder() is None:
                supervised.restarts += self._is_needed(supervised)
            self._supervised.append(supervised)

    def tick(self, elapsed: float, agents: dict[str, str]) -> None:
        """Raises `RunFailed` when a process cannot be saved. The states of the `agents` go into the report."""
        self._tick_began = time.monotonic()
        self.has_trained = self.has_trained or self._folder.record("chief").read().has_trained
        self._own.health.update(psutil.Process(), None, elapsed)
        # Hundreds of processes are examined in turns. The fork server tells of a death at once.
        turns = max(1, math.ceil(len(self._supervised) / _MOST_EXAMINED_PER_TICK))
        self._exits, self._fork_server.exits = self._fork_server.exits, {}
        for position, supervised in enumerate(self._supervised):
            supervised.unexamined += elapsed
            is_urgent = not supervised.process or supervised.process.pid in self._exits
            if is_urgent or position % turns == self._ticks % turns:
                self._supervise(supervised, supervised.unexamined)
                supervised.unexamined = 0.0
        if self._exits or self._ticks % turns == 0:
            processes = {each.spec.name: each.describe() for each in [self._own, *self._supervised]}
            with contextlib.suppress(OSError):
                self._report.renew(Supervision(processes, self.has_trained, agents))
        self._ticks += 1

    def pause(self, seconds: float) -> None:
        """Between ticks. It is cut short when there is something to start."""
        self._fork_server.listen(0 if self._fork_server.exits else seconds)

    def close(self) -> None:
        self._fork_server.close()

    def dump_stacks(self) -> None:
        for supervised in self._supervised:
            if supervised.process and supervised.was_ready:
                send(supervised.process, STACK_DUMP_SIGNAL)

    def _earlier_restarts(self, name: str) -> int:
        return self._earlier.of(name).restarts

    def _supervise(self, supervised: SupervisedProcess, elapsed: float) -> None:
        cause = None
        if supervised.process and is_alive(supervised.process):
            facts = self._facts(supervised)
            supervised.is_ready = facts.ready
            supervised.was_ready |= supervised.is_ready
            supervised.health.update(supervised.process, facts.beats, elapsed)
            if not supervised.health.is_hung(self._settings.hang_timeout, supervised.is_ready):
                return
            _dump_stack_and_kill(supervised.process, supervised.spec)
            cause = "hung"
        if supervised.process:
            reap(supervised.process)
            if not self._folder.ending():  # Then one search serves for all.
                kill_left_behind(self.identity, [supervised.spec.name])
            if self._facts(supervised).pid:
                self._folder.mark_gone(supervised.spec.name)
            if self._is_needed(supervised):
                self._judge_death(supervised, cause or _death(self._exits.get(supervised.process.pid)))
            supervised.process = None
        if not self._is_needed(supervised):
            supervised.due_at = None
        elif not self._must_wait(supervised):
            self._start(supervised)

    def _must_wait(self, supervised: SupervisedProcess) -> bool:
        name, supervised.due_at, supervised.is_ready = supervised.spec.name, supervised.due_at or 0.0, False
        is_cold = self._fork_server.is_worth_waiting_for and name not in ONLOOKERS
        is_busy = time.monotonic() - self._tick_began > _SECONDS_OF_STARTS_PER_TICK
        if time.monotonic() < supervised.due_at:
            return True
        return (is_cold or is_busy) and self._folder.lock(name).holder() is None

    def _facts(self, supervised: SupervisedProcess) -> ProcessFacts:
        facts = self._folder.record(supervised.spec.name).read()
        is_its_own = supervised.process and (facts.pid, facts.machine) == (
            supervised.process.pid,
            this_machine(),
        )
        return facts if is_its_own else ProcessFacts()

    def _is_needed(self, supervised: SupervisedProcess) -> bool:
        if self._folder.ending():
            return supervised.spec.name == "test" and not self._folder.is_over()
        return not supervised.given_up

    def _judge_death(self, supervised: SupervisedProcess, cause: str) -> None:
        name, facts = supervised.spec.name, self._facts(supervised)
        error, supervised.was_ready = (
            facts.error,
            supervised.was_ready or facts.ready,
        )  # Perhaps only between two ticks.
        supervised.failures = 1 if self._was_stable(supervised) else supervised.failures + 1
        if error and not (supervised.was_ready and self.has_trained):
            verdict = f"{name} failed to start:\n{error}"
        elif supervised.failures > self._settings.max_restarts:
            details = error or last_lines(supervised.spec.log, 30)
            verdict = f"{name} {cause} after {supervised.failures - 1} restarts in a row (--max-restarts):\n{details}"
        else:
            log.warning("%s %s, and is restarted.", name, cause)
            supervised.restarts += 1
            supervised.due_at = time.monotonic() + (supervised.failures > 1) * _PAUSE_AFTER_A_SECOND_FAILURE
            return
        if name not in ONLOOKERS:
            raise RunFailed(verdict)
        log.error("Training goes on without %s. %s", name, verdict)
        supervised.given_up = True

    def _was_stable(self, supervised: SupervisedProcess) -> bool:
        if supervised.spec.name == "test" and (waiting := self._folder.unscored_steps()):
            # The tester starts its evaluation over, so lasting a while is no progress.
            died_on, self._tester_died_on = self._tester_died_on, waiting[0]
            return died_on != waiting[0]
        return supervised.health.age - supervised.health.silence > _SECONDS_OF_A_STABLE_LIFE

    def _start(self, supervised: SupervisedProcess) -> None:
        supervised.health, supervised.due_at = Health(), None
        try:
            supervised.process = find(self._folder.lock(supervised.spec.name).holder()) or self._new(supervised.spec)
            if not supervised.process:
                raise OSError("it was gone at once")
        except OSError as error:
            self._judge_death(supervised, f"could not be started ({error})")

    def _new(self, spec: ProcessSpec) -> psutil.Process | None:
        if spec.name in ONLOOKERS or not (forked := self._fork_server.fork(spec, self._backend.detaches)):
            return find(self._backend.start(spec))
        process = find(forked.pid)
        try:
            self._backend.show_forked(spec, forked)
        except OSError as error:
            log.warning("%s runs without a window: %s", spec.name, error)
        return process


def _death(status: int | None) -> str:
    if status is None:
        return "died"
    return f"died of signal {-status}" if status < 0 else f"died with status {status}"


def _dump_stack_and_kill(process: psutil.Process, spec: ProcessSpec) -> None:
    with contextlib.suppress(OSError):
        with spec.log.open("a") as file:
            file.write(f"{spec.name} hung. Its stack:\n")
        size = spec.log.stat().st_size
        send(process, STACK_DUMP_SIGNAL, signal.SIGCONT)
        wait_until(lambda: spec.log.stat().st_size > size or not is_alive(process), 2)
        time.sleep(0.1)  # The rest of the stack follows its first line.
    for doomed in [process, *descendants(process)]:
        send(doomed, signal.SIGKILL)
    wait_until(lambda: not is_alive(process), 2)
