"""Independent random streams, all derived from one seed."""

import random
import zlib

import numpy as np


def derive_seed(seed: int, *path: str | int) -> int:
    """A seed for the stream named by `path`. It has 30 bits, since emulators add to it in an int32."""
    key = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in path]
    return int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1)[0]) >> 2


def seed_python_and_numpy(seed: int) -> None:
    """Their global generators and torch's are of one kind, and would draw the same bits from one seed."""
    random.seed(derive_seed(seed, "random"))
    np.random.seed(derive_seed(seed, "numpy"))
