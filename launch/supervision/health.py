"""Telling a hung process from a slow one."""

import contextlib
from dataclasses import dataclass

import psutil

_FROZEN_LIMIT = 5.0
_UPDATES_BETWEEN_WEIGHINGS = 20
_SECONDS_TO_SETTLE = 3.0
_SHORTEST_LIMIT_WHILE_STARTING = 120.0


@dataclass
class Health:
    """Of one process, since it started."""

    age: float = 0.0
    cpu: float = 0.0
    """Percent of one core, smoothed."""
    memory: int = 0
    """Bytes that no other process shares."""
    silence: float = 0.0
    """Seconds since its last heartbeat, less those it spent waiting for a CPU."""
    frozen: float = 0.0
    """Seconds for which a signal has kept it stopped."""
    _next_weighing: float = 0.0
    _beats: int | None = None
    _cpu_seconds: float | None = None

    def update(self, process: psutil.Process, beats: int | None, elapsed: float) -> None:
        with contextlib.suppress(psutil.NoSuchProcess), process.oneshot():
            status, cpu_seconds = process.status(), sum(process.cpu_times()[:2])
            worked = 0.0 if self._cpu_seconds is None else cpu_seconds - self._cpu_seconds
            lost = min(worked, elapsed) if status == psutil.STATUS_RUNNING else elapsed
            self.silence = self.silence + lost if beats == self._beats else 0.0
            self.frozen = self.frozen + elapsed if status == psutil.STATUS_STOPPED else 0.0
            self.cpu += 0.3 * (100 * worked / elapsed - self.cpu)
            self.age += elapsed
            self._beats, self._cpu_seconds = beats, cpu_seconds
            if self.age >= self._next_weighing:
                # Only a walk through its pages tells which it still shares with the fork server.
                self._next_weighing = self.age + min(
                    max(self.age, _SECONDS_TO_SETTLE), _UPDATES_BETWEEN_WEIGHINGS * elapsed
                )
                with contextlib.suppress(psutil.AccessDenied):
                    self.memory = process.memory_full_info().uss

    def is_hung(self, timeout: float, is_ready: bool) -> bool:
        limit = timeout if is_ready else max(timeout, _SHORTEST_LIMIT_WHILE_STARTING)
        return self.silence > limit or self.frozen > min(timeout, _FROZEN_LIMIT)
