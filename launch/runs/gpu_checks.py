"""Trying each GPU before anything starts, in a process of its own, so that the caller is left with no CUDA context."""

import os
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from launch.backends.gpus import MASK, allowed_gpus, mask_for
from launch.backends.plan import PYTHON, gpu_of
from worker.common.errors import InputError
from worker.settings import Settings

_SECONDS_TO_ANSWER = 180
_AT_ONCE = 8
_BYTES_OF_A_CONTEXT = 0.5e9
_MOST_CONTEXTS_WITHOUT_A_WARNING = 4


def check_gpus(gpus: Iterable[int]) -> dict[int, int]:
    """Returns the free bytes of each."""
    distinct, allowed = sorted(set(gpus)), allowed_gpus()
    if allowed is not None and distinct[-1] >= len(allowed):
        raise InputError(
            f"--gpu: there is no GPU {distinct[-1]}. GPUs count from 0 among those of "
            f"{MASK}={os.environ[MASK]}, which lists {len(allowed) or 'none'}."
        )
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return dict(zip(distinct[::-1], pool.map(_free_bytes, distinct[::-1]), strict=True))


def crowding(
    settings: Settings, names: Iterable[str], overrides: Mapping[str, Any], free: Mapping[int, int]
) -> Iterator[str]:
    """Warnings about GPUs that many of these processes share."""
    for gpu, count in Counter(gpu_of(name, settings, overrides) for name in names).items():
        if gpu is not None and (count > _MOST_CONTEXTS_WITHOUT_A_WARNING or count * _BYTES_OF_A_CONTEXT > free[gpu]):
            yield (
                f"Warning: {count} processes share GPU {gpu}, and take turns on it. Each needs about "
                f"{_BYTES_OF_A_CONTEXT / 1e9} GB for CUDA alone, and {free[gpu] / 1e9:.1f} GB are free. "
                "Use fewer workers with more --num-envs, or -a IMPALA."
            )


def _free_bytes(gpu: int) -> int:
    command, environment = [*PYTHON, "-m", "launch.commands.gpu_probe"], os.environ | {MASK: mask_for(gpu)}
    try:
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=_SECONDS_TO_ANSWER)
    except subprocess.TimeoutExpired:
        raise InputError(f"--gpu: GPU {gpu} did not answer within {_SECONDS_TO_ANSWER} s") from None
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2] or f"its test ended with status {result.returncode}"
        raise InputError(f"--gpu: there is no GPU {gpu} that works: {cause}")
    return int(result.stdout.split()[-1])
