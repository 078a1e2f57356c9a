"""Keeping a run's processes alive, and deciding when that is no longer worth it."""

import contextlib
import logging
import signal
import time
from dataclasses import dataclass, field
from typing import Any

import psutil

from launch.processes.backends import backend_for
from launch.processes.plan import ProcessSpec, plan
from launch.processes.signalling import STACK_DUMP_SIGNAL, bury, descendants, find, is_alive, send, wait_until
from launch.processes.vitals import Vitals
from worker.errors import RunFailure
from worker.files import last_lines
from worker.run_folder import RunFolder

log = logging.getLogger(__name__)

_SECONDS_TO_EARN_TRUST = 60.0
_SHORTEST_STALL_WHILE_STARTING = 300.0
_LONGEST_TICK = 2.0
"""After a suspend, or a pause of the monitor itself, the time that passed counts against nobody."""


@dataclass
class Ward:
    spec: ProcessSpec
    restarts: int = 0
    strikes: int = 0
    """Deaths since it last lived long enough to be trusted."""
    was_ready: bool = False
    given_up: bool = False
    process: psutil.Process | None = None
    vitals: Vitals = field(default_factory=Vitals)


class Supervisor:
    """Takes over the processes that are already running, and starts the others."""

    def __init__(self, folder: RunFolder) -> None:
        run = folder.read_run()
        self._folder = folder
        self._settings = run.settings
        self._backend = backend_for(run)
        earlier = folder.supervision.read()
        restarts = {name: facts["restarts"] for name, facts in earlier.get("processes", {}).items()}
        self._monitor, *self._wards = (Ward(spec, restarts.get(spec.name, 0)) for spec in plan(run.settings, folder))
        self._monitor.process = psutil.Process()
        self._monitor.restarts += bool(earlier)
        if earlier:  # Whatever died while there was no monitor is about to be restarted.
            for ward in self._wards:
                ward.restarts += folder.lock(ward.spec.name).holder() is None and self._is_needed(ward)
        self._has_trained: bool = earlier.get("has_trained", False)
        self._tester_died_on: int | None = None
        self._ticked_at = time.monotonic()
        self._step, self._stalled = None, 0.0

    def processes(self) -> dict[str, psutil.Process]:
        return {ward.spec.name: ward.process for ward in self._wards if ward.process}

    def tick(self) -> None:
        """Raises `RunFailure` when the run cannot be saved."""
        now = time.monotonic()
        elapsed, self._ticked_at = min(now - self._ticked_at, _LONGEST_TICK), now
        self._monitor.vitals.update(psutil.Process(), None, elapsed)
        for ward in self._wards:
            self._tend(ward, elapsed)
        self._check_progress(elapsed)
        self._publish()

    def _tend(self, ward: Ward, elapsed: float) -> None:
        cause = None
        if ward.process and is_alive(ward.process):
            facts = self._facts(ward)
            ward.was_ready |= "ready" in facts
            self._has_trained |= "has_trained" in facts
            ward.vitals.update(ward.process, facts.get("beats"), elapsed)
            if not ward.vitals.is_hung(self._settings.hang_timeout, "ready" in facts):
                return
            _dump_stack_and_kill(ward.process, ward.spec)
            cause = "hung"
        if ward.process:
            bury(ward.process)
            if self._is_needed(ward):
                self._judge_death(ward, cause or "died")
            ward.process = None
        if self._is_needed(ward):
            self._start(ward)

    def _facts(self, ward: Ward) -> dict[str, Any]:
        facts = self._folder.record(ward.spec.name).read()
        return facts if ward.process and facts.get("pid") == ward.process.pid else {}

    def _is_needed(self, ward: Ward) -> bool:
        if self._folder.ending():
            return ward.spec.name == "test" and not self._folder.is_over()
        return not ward.given_up

    def _judge_death(self, ward: Ward, cause: str) -> None:
        name, error = ward.spec.name, self._facts(ward).get("error")
        ward.strikes = 1 if self._has_earned_trust(ward) else ward.strikes + 1
        if error and not (ward.was_ready and self._has_trained):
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
        ward.vitals = Vitals()
        try:
            ward.process = find(self._folder.lock(ward.spec.name).holder() or self._backend.start(ward.spec))
            if not ward.process:
                raise OSError("it was gone at once")
        except OSError as error:
            self._judge_death(ward, f"could not be started ({error})")

    def _check_progress(self, elapsed: float) -> None:
        step = self._folder.progress.read().get("step")
        self._step, self._stalled = step, self._stalled + elapsed if step == self._step else 0.0
        limit = max(self._settings.stall_timeout, 0 if self._has_trained else _SHORTEST_STALL_WHILE_STARTING)
        if self._stalled > limit and not self._folder.ending():
            for ward in self._wards:
                if ward.process and ward.was_ready:
                    send(ward.process, STACK_DUMP_SIGNAL)
            time.sleep(0.5)
            worker = next(ward for ward in self._wards if ward.spec.name == "w-0")
            raise RunFailure(
                f"No update arrived for {limit:g} s (--stall-timeout). "
                f"Each log now ends with its process's stack. That of w-0:\n{last_lines(worker.spec.log, 20)}"
            )

    def _publish(self) -> None:
        processes = {
            ward.spec.name: {
                "restarts": ward.restarts,
                "cpu": round(ward.vitals.cpu, 1),
                "memory": ward.vitals.memory,
                "given_up": ward.given_up,
            }
            for ward in [self._monitor, *self._wards]
        }
        with contextlib.suppress(OSError):
            self._folder.supervision.write({"processes": processes, "has_trained": self._has_trained})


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
