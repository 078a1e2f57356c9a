"""Keeping a run's processes alive, and deciding when that is no longer worth it."""

import contextlib
import logging
import signal
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import psutil

from launch.backends.plan import ProcessSpec, plan
from launch.backends.signalling import STACK_DUMP_SIGNAL, bury, descendants, find, is_alive, send, wait_until
from launch.backends.spawn import Backend
from launch.supervision.health import Vitals
from worker.common.errors import RunFailure
from worker.common.files import last_lines
from worker.common.machine import this_machine
from worker.run.folder import RunFolder
from worker.run.records import Record

log = logging.getLogger(__name__)

_SECONDS_TO_EARN_TRUST = 60.0


@dataclass
class Ward:
    spec: ProcessSpec
    restarts: int = 0
    strikes: int = 0
    """Deaths since it last lived long enough to be trusted."""
    is_ready: bool = False
    was_ready: bool = False
    given_up: bool = False
    process: psutil.Process | None = None
    vitals: Vitals = field(default_factory=Vitals)

    def describe(self) -> dict[str, Any]:
        state = "frozen" if self.vitals.frozen else "running" if self.is_ready else "starting"
        return {
            "pid": self.process and self.process.pid,
            "state": state if self.process else "exited",
            "restarts": self.restarts,
            "cpu": round(self.vitals.cpu, 1),
            "memory": self.vitals.memory,
            "given_up": self.given_up,
        }


class Supervisor:
    """Of one machine. It takes over the processes that are already running, and starts the others."""

    def __init__(self, folder: RunFolder, name: str, backend: Backend, report: Record) -> None:
        self._folder = folder
        self._settings = folder.read_run().settings
        self._backend = backend
        self._report = report
        self._earlier = report.read().get("processes", {})
        self._own = Ward(plan(self._settings, folder, [name])[0], self._earlier_restarts(name) + bool(self._earlier))
        self._own.process, self._own.is_ready = psutil.Process(), True
        self._wards: list[Ward] = []
        self.has_trained: bool = folder.supervision.read().get("has_trained", False)
        self._tester_died_on: int | None = None

    def processes(self) -> dict[str, psutil.Process]:
        return {ward.spec.name: ward.process for ward in self._wards if ward.process}

    def take_on(self, specs: Iterable[ProcessSpec]) -> None:
        """Those that are new. One that comes after the first has moved here."""
        known = {ward.spec.name for ward in self._wards}
        for ward in (Ward(spec, self._earlier_restarts(spec.name)) for spec in specs if spec.name not in known):
            # Whatever died while there was no supervisor is about to be restarted.
            if (known or self._earlier) and self._folder.lock(ward.spec.name).holder() is None:
                ward.restarts += self._is_needed(ward)
            self._wards.append(ward)

    def tick(self, elapsed: float, **facts: Any) -> None:
        """Raises `RunFailure` when a process cannot be saved. `facts` go into the report."""
        self.has_trained = self.has_trained or "has_trained" in self._folder.record("chief").read()
        self._own.vitals.update(psutil.Process(), None, elapsed)
        for ward in self._wards:
            self._tend(ward, elapsed)
        processes = {ward.spec.name: ward.describe() for ward in [self._own, *self._wards]}
        with contextlib.suppress(OSError):
            self._report.write({"processes": processes, "has_trained": self.has_trained, **facts})

    def dump_stacks(self) -> None:
        for ward in self._wards:
            if ward.process and ward.was_ready:
                send(ward.process, STACK_DUMP_SIGNAL)

    def _earlier_restarts(self, name: str) -> int:
        return self._earlier.get(name, {}).get("restarts", 0)

    def _tend(self, ward: Ward, elapsed: float) -> None:
        cause = None
        if ward.process and is_alive(ward.process):
            facts = self._facts(ward)
            ward.is_ready = "ready" in facts
            ward.was_ready |= ward.is_ready
            ward.vitals.update(ward.process, facts.get("beats"), elapsed)
            if not ward.vitals.is_hung(self._settings.hang_timeout, ward.is_ready):
                return
            _dump_stack_and_kill(ward.process, ward.spec)
            cause = "hung"
        if ward.process:
            bury(ward.process)
            if self._facts(ward):
                self._folder.mark_gone(ward.spec.name)
            if self._is_needed(ward):
                self._judge_death(ward, cause or "died")
            ward.process = None
        if self._is_needed(ward):
            self._start(ward)

    def _facts(self, ward: Ward) -> dict[str, Any]:
        facts = self._folder.record(ward.spec.name).read()
        is_its_own = ward.process and (facts.get("pid"), facts.get("machine")) == (ward.process.pid, this_machine())
        return facts if is_its_own else {}

    def _is_needed(self, ward: Ward) -> bool:
        if self._folder.ending():
            return ward.spec.name == "test" and not self._folder.is_over()
        return not ward.given_up

    def _judge_death(self, ward: Ward, cause: str) -> None:
        name, error = ward.spec.name, self._facts(ward).get("error")
        ward.strikes = 1 if self._has_earned_trust(ward) else ward.strikes + 1
        if error and not (ward.was_ready and self.has_trained):
            verdict = f"{name} failed to start:\n{error}"
        elif ward.strikes > self._settings.max_restarts:
            details = error or last_lines(ward.spec.log, 20)
            verdict = f"{name} {cause} after {ward.strikes - 1} restarts in a row (--max-restarts):\n{details}"
        else:
            log.warning("%s %s, and is restarted.", name, cause)
            ward.restarts += 1
            return
        if name != "tb":
            raise RunFailure(verdict)
        log.error("Training goes on without TensorBoard. %s", verdict)
        ward.given_up = True

    def _has_earned_trust(self, ward: Ward) -> bool:
        if ward.spec.name == "test" and (waiting := self._folder.unscored_steps()):
            # The tester starts its evaluation over, so lasting a while is no progress.
            died_on, self._tester_died_on = self._tester_died_on, waiting[0]
            return died_on != waiting[0]
        return ward.vitals.age - ward.vitals.silence > _SECONDS_TO_EARN_TRUST

    def _start(self, ward: Ward) -> None:
        ward.vitals, ward.is_ready = Vitals(), False
        try:
            ward.process = find(self._folder.lock(ward.spec.name).holder() or self._backend.start(ward.spec))
            if not ward.process:
                raise OSError("it was gone at once")
        except OSError as error:
            self._judge_death(ward, f"could not be started ({error})")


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
