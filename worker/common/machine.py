"""Where this process runs, and what it may use there."""

import contextlib
import functools
import hashlib
import math
import os
import resource
from collections.abc import Iterator
from pathlib import Path

BFLOAT16_FEATURES = {"avx512_bf16", "amx_bf16"}


def this_machine() -> str:
    """Equal for processes whose process ids mean the same. Containers share host names, and one host has many."""
    return _namespace("pid")


def this_network() -> str:
    """Equal for processes that share a loopback interface."""
    return _namespace("net")


@functools.cache
def _namespace(kind: str) -> str:
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return hashlib.sha256(f"{boot}{Path('/proc/self/ns', kind).readlink()}".encode()).hexdigest()[:12]


@functools.cache
def processor_features() -> frozenset[str]:
    """The names of its instruction sets, such as avx512_bf16."""
    with Path("/proc/cpuinfo").open() as processors:
        return frozenset(next((line for line in processors if line.startswith(("flags", "Features"))), "").split())


def cores(proc: Path = Path("/proc/self")) -> int:
    """Those that this process may use. Slurm pins it to some, and a container may have a quota of time on all."""
    counts = [len(os.sched_getaffinity(0))]
    for folder in _cgroups(proc, "cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):  # "max" and -1 stand for no quota.
                quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
                counts += [math.ceil(quota / period)] if quota > 0 else []
    return min(counts)


def memory_limit(proc: Path = Path("/proc/self")) -> int:
    """The machine's memory in bytes, or less if a cgroup says so, as in a container or a Slurm job."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _cgroups(proc, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):  # "max" stands for no limit.
                limits.append(int((folder / name).read_text()))
    return min(limits)


def address_space_limit() -> float:
    """In bytes, for each process by itself, as `ulimit -v` sets it."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return math.inf if limit == resource.RLIM_INFINITY else limit


def _cgroups(proc: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's cgroups and of their parents, whose limits hold too."""
    with contextlib.suppress(OSError):
        lines = (line.split(":", 2) for line in (proc / "cgroup").read_text().splitlines())
        groups = {name: path for _, names, path in lines for name in names.split(",")}
        for _, _, _, root, mount, *_, kind, _, options in map(str.split, (proc / "mountinfo").read_text().splitlines()):
            if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
                group = Path(groups.get(controller if kind == "cgroup" else "", root))
                below = group.relative_to(root) if group.is_relative_to(root) else Path()
                yield from (Path(mount, each) for each in (below, *below.parents))
