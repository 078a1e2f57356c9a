"""Distributed reinforcement learning in one command. Only `load_policy` is public: see docs/interface.md."""

import importlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from worker.evaluation.agent import Agent

__all__ = ["load_policy"]


def load_policy(path: str | Path) -> "Agent":
    """The greedy policy of a checkpoint file, or of a run folder's best checkpoint."""
    from worker.evaluation.agent import Agent
    from worker.run.checkpoints import Checkpoint, find_checkpoint

    return Agent(Checkpoint.load(find_checkpoint(path)))


def _import_own_packages() -> None:
    """RL users often have a worker.py, which under PYTHONPATH=. would be found before our package."""
    sys.path.insert(0, str(Path(__file__).parent.parent))
    try:
        for name in ("ps", "worker"):
            importlib.import_module(name)
    finally:
        del sys.path[0]


_import_own_packages()
