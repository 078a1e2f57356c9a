"""The built-in algorithms, without the fast path that $LEFT_OUT names. For benchmark.py."""

import os
from pathlib import Path

from worker.accelerated.tested import FINGERPRINTS
from worker.algorithms import A3C, PPO, SAC, TD7, VPN, PaperVPN
from worker.common.imports import import_object

__all__ = ["A3C", "PPO", "SAC", "TD7", "VPN", "Calmer", "PaperVPN"]

Calmer = import_object("calmer:Calmer", str(Path(__file__).parents[1] / "examples"))
FINGERPRINTS[os.environ["LEFT_OUT"]] = ""
