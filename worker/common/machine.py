"""Names for where this process runs. Host names will not do: containers share them, and one host has many."""

import functools
import hashlib
from pathlib import Path


def this_machine() -> str:
    """Equal for processes whose process ids mean the same."""
    return _namespace("pid")


def this_network() -> str:
    """Equal for processes that share a loopback interface."""
    return _namespace("net")


@functools.cache
def _namespace(kind: str) -> str:
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return hashlib.sha256(f"{boot}{Path('/proc/self/ns', kind).readlink()}".encode()).hexdigest()[:12]
