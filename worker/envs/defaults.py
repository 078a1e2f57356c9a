"""Defaults that suit a task's kind."""

import math
from typing import Any

from worker.common.machine import cores
from worker.config.catalogue import ALL_OPTIONS, spec_of
from worker.config.settings import Settings
from worker.envs.task import Task

_WORKERS_PER_SERVER = 4
_MUON_RATE_OVER_ADAMS = 4


def suited_defaults(settings: Settings, task: Task, given: dict[str, Any]) -> dict[str, Any]:
    """The general ones, and over them the algorithm's, which may depend on them."""
    spec = spec_of(settings.alg)
    usual_length = 10_000_000 if task.has_large_image else spec.usual_steps
    length = settings.max_step if "max_step" in given and settings.max_step else usual_length
    workers = given.get("num_workers", len(settings.remotes) or min(cores(), Settings.num_workers))
    defaults: dict[str, Any] = {
        "num_workers": workers,
        "num_ps": min(math.ceil(workers / _WORKERS_PER_SERVER), Settings.num_ps) if task.has_large_image else 1,
        "max_step": 0 if settings.max_time else usual_length,
        "eval_freq": max(1, length // 20),
        "eval_num": 20,
        "gamma": 0.99,
        "lr": 2.5e-4 if task.has_large_image else 1e-3,
        "model": "CNN" if task.has_image else "MLP",
        "normalize": True,
        "normalize_by_plane": task.has_image and "normalize" not in given,
    }
    for options in ALL_OPTIONS:  # A user's algorithm may read any of them.
        defaults |= options.suited_defaults(task, length)
    if task.has_large_image and not given.keys() & {"f_num", "f_size", "f_stride", "f_pad"}:
        # The network of Mnih et al. (2015).
        defaults |= {"f_num": (32, 64, 64), "f_size": (8, 4, 3), "f_stride": (4, 2, 1), "f_pad": ("VALID",)}
        defaults |= {"h_dim": (512,)}
    defaults |= spec.defaults
    defaults |= spec.suited_defaults(settings.changed(**defaults | given), task)
    for name, companion in spec.companions.items():
        if name in given:
            defaults.pop(companion, None)
    if (defaults | given).get("optimizer") == "muon" == defaults.get("optimizer"):
        defaults["lr"] *= _MUON_RATE_OVER_ADAMS
    return defaults
