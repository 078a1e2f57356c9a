"""Defaults that suit a task's kind."""

from typing import Any

from worker.config.catalogue import ALL_OPTIONS, spec_of
from worker.config.settings import Settings
from worker.envs.task import Task

_LARGE_IMAGE = 36


def suited_defaults(settings: Settings, task: Task, given: dict[str, Any]) -> dict[str, Any]:
    is_large_image = min(task.image_shape[1:]) >= _LARGE_IMAGE
    usual_length = 10_000_000 if is_large_image else spec_of(settings.alg).usual_steps
    length = settings.max_step if "max_step" in given and settings.max_step else usual_length
    defaults: dict[str, Any] = {
        "max_step": 0 if settings.max_time else usual_length,
        "eval_freq": max(1, length // 20),
        "eval_num": 20,
        "gamma": 0.99,
        "lr": 2.5e-4 if is_large_image else 1e-3,
        "model": "CNN" if task.has_image else "MLP",
    }
    for options in ALL_OPTIONS:  # A user's algorithm may read any of them.
        defaults |= options.suited_defaults(task, length)
    if is_large_image and not given.keys() & {"f_num", "f_size", "f_stride", "f_pad"}:
        # The network of Mnih et al. (2015).
        defaults |= {"f_num": (32, 64, 64), "f_size": (8, 4, 3), "f_stride": (4, 2, 1), "f_pad": ("VALID",)}
        defaults |= {"h_dim": (512,)}
    return defaults
