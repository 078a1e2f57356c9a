"""The built-in algorithms, without the fast path that $LEFT_OUT names. For benchmark.py."""

import os

from worker.accelerated.tested import FINGERPRINTS
from worker.algorithms import A3C, PPO, SAC, VPN

__all__ = ["A3C", "PPO", "SAC", "VPN"]

FINGERPRINTS[os.environ["LEFT_OUT"]] = ""
