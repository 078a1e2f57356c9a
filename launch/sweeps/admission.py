"""Whether there is room for one more trial, and on which GPU."""

from collections.abc import Sequence
from dataclasses import dataclass

from launch.sweeps.flags import Limits
from launch.sweeps.machine import GB, FreeResources
from worker.settings import Settings

_MEMORY_OF_A_PROCESS = 0.25 * GB
_GPU_MEMORY_OF_A_PROCESS = 1 * GB
_CPU_LEEWAY = 0.5
"""Of one core, or of the need if that is less. No machine is ever quite idle."""


@dataclass(frozen=True)
class Needs:
    cpus: float
    memory: float
    gpu_memory: float


@dataclass(frozen=True)
class Reservation:
    """A trial that has its place."""

    needs: Needs
    is_starting: bool
    """Measurements do not show its load yet."""
    memory: float = 0
    gpu: int | None = None


def needs_of(settings: Settings, others: int, limits: Limits, replay_bytes: int, peak_memory: float) -> Needs:
    """`others` compute beside the workers, and `peak_memory` is the most that any trial was seen to use."""
    computing = settings.num_workers + 1 + others  # With the tester.
    memory = max((computing + settings.num_ps + 1) * _MEMORY_OF_A_PROCESS + replay_bytes, peak_memory)
    return Needs(
        settings.num_workers if limits.trial_cpus is None else limits.trial_cpus,
        memory if limits.trial_memory is None else limits.trial_memory * GB,
        computing * _GPU_MEMORY_OF_A_PROCESS if limits.trial_gpu_memory is None else limits.trial_gpu_memory * GB,
    )


def shortage(needs: Needs, reservations: Sequence[Reservation], resources: FreeResources, limits: Limits) -> str | None:
    """What the trial must wait for, if anything."""
    if not reservations:
        return None
    if limits.max_parallel and len(reservations) >= limits.max_parallel:
        return "--max-parallel"
    unclaimed = resources.cores - sum(reservation.needs.cpus for reservation in reservations)
    idle = resources.idle_cores - sum(reservation.needs.cpus for reservation in reservations if reservation.is_starting)
    cpus = min(unclaimed, idle + _CPU_LEEWAY * min(needs.cpus, 1))
    if needs.cpus and cpus - limits.reserve_cpus < needs.cpus - 1e-9:
        return "CPU"
    yet_to_grow = sum(max(0, reservation.needs.memory - reservation.memory) for reservation in reservations)
    if resources.memory - yet_to_grow - limits.reserve_memory * GB < needs.memory:
        return "memory"
    gpu = freest_gpu(reservations, resources)
    if gpu is not None and _free_on(gpu, reservations, resources) - limits.reserve_gpu_memory * GB < needs.gpu_memory:
        return "GPU memory"
    return None


def freest_gpu(reservations: Sequence[Reservation], resources: FreeResources) -> int | None:
    def freedom(gpu: int) -> tuple[float, int]:
        return _free_on(gpu, reservations, resources), -sum(reservation.gpu == gpu for reservation in reservations)

    return max(resources.gpu_memory, key=freedom, default=None)


def _free_on(gpu: int, reservations: Sequence[Reservation], resources: FreeResources) -> float:
    promised = sum(
        reservation.needs.gpu_memory
        for reservation in reservations
        if reservation.gpu == gpu and reservation.is_starting
    )
    return resources.gpu_memory[gpu] - promised
