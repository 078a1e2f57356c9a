"""What a worker tells `launch status` of where its time has lately gone."""

import math
import os
import time
from collections import defaultdict
from pathlib import Path

import psutil
from gymnasium.vector import SyncVectorEnv

from worker.common.machine import cores
from worker.envs.batch import EnvBatch
from worker.envs.vector.processes import InProcesses
from worker.run.state import TimeSpent

_SECONDS_REMEMBERED = 30.0


class TimeMeter:
    def __init__(self, envs: EnvBatch, watches_host: bool) -> None:
        self._stopwatch = envs.stopwatch
        self._stepping = {SyncVectorEnv: "in turn", InProcesses: "in processes"}.get(type(envs.envs), "as one")
        self._cores = cores() if watches_host else 0
        self._before, self._recent = self._clocks(), defaultdict[str, float](float)

    def read(self) -> TimeSpent:
        now, recent = self._clocks(), self._recent
        kept = math.exp((self._before["wall"] - now["wall"]) / _SECONDS_REMEMBERED)
        for name, seconds in now.items():
            recent[name] = kept * recent[name] + seconds - self._before.get(name, 0.0)
        self._before = now
        shares = {name: round(seconds / recent["wall"], 4) for name, seconds in recent.items() if name != "wall"}
        awake, idle = shares.pop("awake"), shares.pop("idle")
        return TimeSpent(shares, awake, self._stepping, self._cores, idle)

    def _clocks(self) -> dict[str, float]:
        each = psutil.cpu_times(percpu=True) if self._cores else []
        idle = sum(each[number].idle for number in os.sched_getaffinity(0) if number < len(each))
        return self._stopwatch.totals() | {"wall": time.perf_counter(), "awake": _seconds_awake(), "idle": idle}


def _seconds_awake() -> float:
    """On a CPU, or queueing for one where the kernel counts that."""
    try:
        return time.process_time() + int(Path("/proc/self/schedstat").read_text().split()[1]) / 1e9
    except OSError:
        return time.process_time()
