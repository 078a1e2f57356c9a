"""Distributed reinforcement learning in one command, or from Python. docs/python.md lists what is public."""

import importlib
import os
import sys

# Importing typing or pathlib here would leave a typed secret in the command line for half as long again.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from launch.library import (
        InputError,
        Run,
        RunFailed,
        Sweep,
        compare,
        list_runs,
        load_policy,
        open_run,
        plot,
        sweep,
        train,
    )
    from worker.training.callbacks import Callback

__all__ = [
    "Callback",
    "InputError",
    "Run",
    "RunFailed",
    "Sweep",
    "compare",
    "list_runs",
    "load_policy",
    "open_run",
    "plot",
    "sweep",
    "train",
]


def __getattr__(name: str) -> object:
    """On first use, since every process of a run imports this package."""
    if name not in __all__:
        raise AttributeError(f"module 'launch' has no attribute {name!r}")
    return getattr(
        importlib.import_module("worker.training.callbacks" if name == "Callback" else "launch.library"), name
    )


def __dir__() -> list[str]:
    return __all__


def _import_own_packages() -> None:
    """RL users often have a worker.py, which under PYTHONPATH=. would be found before our package."""
    sys.path.insert(0, os.path.dirname(os.path.dirname(__file__)))  # noqa: PTH120
    try:
        for name in ("ps", "worker"):
            importlib.import_module(name)
    finally:
        del sys.path[0]


_import_own_packages()
