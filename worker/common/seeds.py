"""Independent random streams, all derived from one seed."""

import zlib

import numpy as np


def derive_seed(seed: int, *path: str | int) -> int:
    """A seed for the stream named by `path`. It has 30 bits, since emulators add to it in an int32."""
    key = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in path]
    return int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1)[0]) >> 2
