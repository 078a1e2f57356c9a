"""Distributed reinforcement learning in one command."""

import importlib
import sys
from pathlib import Path


def _import_own_packages() -> None:
    """RL users often have a worker.py, which under PYTHONPATH=. would be found before our package."""
    sys.path.insert(0, str(Path(__file__).parent.parent))
    try:
        for name in ("ps", "worker"):
            importlib.import_module(name)
    finally:
        del sys.path[0]


_import_own_packages()
