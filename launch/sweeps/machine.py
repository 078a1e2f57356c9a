"""Measuring what the machine has to spare."""

import math
import os
import subprocess
from dataclasses import dataclass, field

import psutil

from launch.backends.gpus import allowed_gpus
from worker.common.errors import InputError
from worker.common.machine import cores, memory_limit

GB = 1e9
_SMOOTHING = 0.3


@dataclass(frozen=True)
class FreeResources:
    cores: int
    """All that this process may use."""
    idle_cores: float
    memory: float
    gpu_memory: dict[int, float] = field(default_factory=dict)


class ResourceMonitor:
    def __init__(self) -> None:
        self._idle: float | None = None
        psutil.cpu_percent(percpu=True)

    def read(self) -> FreeResources:
        """Without the GPUs, which are slow to ask. The load is smoothed over the last few readings."""
        own, busy = os.sched_getaffinity(0), psutil.cpu_percent(percpu=True)
        # A container may number its cores otherwise than the kernel's statistics do.
        shares = [busy[core] for core in own] if max(own) < len(busy) else busy
        idle = len(own) * (1 - sum(shares) / len(shares) / 100)
        self._idle = idle if self._idle is None else self._idle + _SMOOTHING * (idle - self._idle)
        return FreeResources(cores(), self._idle, min(psutil.virtual_memory().available, memory_limit()))


def free_gpu_memory() -> dict[int, float]:
    """Bytes by the number that --gpu has for each."""
    command = ["nvidia-smi", "--query-gpu=index,uuid,memory.free", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True).stdout.splitlines()
        rows = [[cell.strip() for cell in line.split(",")] for line in lines if line.strip()]
        # A GPU that shares the machine's memory reports [N/A].
        free = {(index, uuid): math.inf if "N/A" in size else float(size) * 2**20 for index, uuid, size in rows}
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        raise InputError(f"--gpu: a sweep needs nvidia-smi to place its trials, but: {error}") from None
    allowed = allowed_gpus()
    names = {int(index): index for index, _ in free} if allowed is None else dict(enumerate(allowed))
    found = {gpu: size for gpu, name in names.items() for key, size in free.items() if _is_named(*key, name)}
    # nvidia-smi lists no slices of a GPU in this query.
    return found | {gpu: math.inf for gpu, name in names.items() if name.startswith("MIG-")}


def _is_named(index: str, uuid: str, name: str) -> bool:
    """CUDA takes the beginning of a UUID for all of it."""
    return name == index or uuid.startswith(name)
