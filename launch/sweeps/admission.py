"""Whether there is room for one more trial, and on which GPU."""

from collections.abc import Sequence
from dataclasses import dataclass

from launch.sweeps.flags import Limits
from launch.sweeps.machine import GB, Spare
from worker.config.settings import Settings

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
class Tenant:
    """A trial that has its place."""

    needs: Needs
    is_starting: bool
    """Measurements do not show its load yet."""
    memory: float = 0
    gpu: int | None = None


def needs_of(settings: Settings, limits: Limits, replay_bytes: int, peak_memory: float) -> Needs:
    """`peak_memory` is the most that any trial was seen to use."""
    computing = settings.num_workers + 1 + settings.evaluator  # With the tester.
    memory = max((computing + settings.num_ps + 1) * _MEMORY_OF_A_PROCESS + replay_bytes, peak_memory)
    return Needs(
        settings.num_workers if limits.trial_cpus is None else limits.trial_cpus,
        memory if limits.trial_memory is None else limits.trial_memory * GB,
        computing * _GPU_MEMORY_OF_A_PROCESS if limits.trial_gpu_memory is None else limits.trial_gpu_memory * GB,
    )


def shortage(needs: Needs, tenants: Sequence[Tenant], spare: Spare, limits: Limits) -> str | None:
    """What the trial must wait for, if anything."""
    if not tenants:
        return None
    if limits.max_parallel and len(tenants) >= limits.max_parallel:
        return "--max-parallel"
    unclaimed = spare.cores - sum(tenant.needs.cpus for tenant in tenants)
    idle = spare.idle_cores - sum(tenant.needs.cpus for tenant in tenants if tenant.is_starting)
    cpus = min(unclaimed, idle + _CPU_LEEWAY * min(needs.cpus, 1))
    if needs.cpus and cpus - limits.reserve_cpus < needs.cpus - 1e-9:
        return "CPU"
    yet_to_grow = sum(max(0, tenant.needs.memory - tenant.memory) for tenant in tenants)
    if spare.memory - yet_to_grow - limits.reserve_memory * GB < needs.memory:
        return "memory"
    gpu = freest_gpu(tenants, spare)
    if gpu is not None and _room_on(gpu, tenants, spare) - limits.reserve_gpu_memory * GB < needs.gpu_memory:
        return "GPU memory"
    return None


def freest_gpu(tenants: Sequence[Tenant], spare: Spare) -> int | None:
    def freedom(gpu: int) -> tuple[float, int]:
        return _room_on(gpu, tenants, spare), -sum(tenant.gpu == gpu for tenant in tenants)

    return max(spare.gpu_memory, key=freedom, default=None)


def _room_on(gpu: int, tenants: Sequence[Tenant], spare: Spare) -> float:
    promised = sum(tenant.needs.gpu_memory for tenant in tenants if tenant.gpu == gpu and tenant.is_starting)
    return spare.gpu_memory[gpu] - promised
