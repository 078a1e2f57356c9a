"""Which GPU each process gets. --gpu counts among those that the caller may use."""

import itertools
import os

MASK = "CUDA_VISIBLE_DEVICES"


def allowed_gpus() -> list[str] | None:
    """Ids or UUIDs, or None if the caller has no mask. As for CUDA, an entry such as -1 ends the list."""
    if MASK not in os.environ:
        return None
    entries = [entry.strip() for entry in os.environ[MASK].split(",")]
    return list(itertools.takewhile(lambda entry: entry.isdigit() or entry.startswith(("GPU-", "MIG-")), entries))


def mask_for(gpu: int | None) -> str:
    """What shows a process only this GPU. It shows none if the caller has too few."""
    if gpu is None:
        return ""
    allowed = allowed_gpus()
    return str(gpu) if allowed is None else "".join(allowed[gpu : gpu + 1])
