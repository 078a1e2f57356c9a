"""Defaults that suit the environment. Collect keeps those of the original."""

import math
from typing import Any

from worker.config.catalogue import entry
from worker.config.settings import Settings
from worker.envs.atari.env import is_atari
from worker.envs.make import is_collect, is_game, is_mtsp
from worker.envs.task import Task

_BUFFER_BYTES = 500_000_000
_LARGE_IMAGE = 36


def suited_defaults(settings: Settings, task: Task, given: dict[str, Any]) -> dict[str, Any]:
    own = entry(settings.alg).defaults
    if is_collect(settings):
        return own | ({"centred": True} if settings.model == "MAP" else {})
    is_large_image = min(task.image_shape[1:]) >= _LARGE_IMAGE
    usual_length = 10_000_000 if is_large_image else entry(settings.alg).usual_steps
    length = settings.max_step if "max_step" in given and settings.max_step else usual_length
    defaults: dict[str, Any] = {
        "max_step": 0 if settings.max_time else usual_length,
        "eval_freq": max(1, length // 20),
        "eval_num": 10 if is_atari(settings.env_id) else 20,
        "eps_step": length // 5,
        "sync": min(max(length // 200, 100), 10_000),
        "buf": min(length // 10, _BUFFER_BYTES // observation_bytes(task)),
        "buffer_size": min(Settings.buffer_size, _BUFFER_BYTES // observation_bytes(task)),
        "gamma": 0.99,
        "lr": 2.5e-4 if is_large_image else 1e-3,
        "model": "CNN" if task.has_image else "MLP",
    }
    if is_large_image and not given.keys() & {"f_num", "f_size", "f_stride", "f_pad"}:
        # The network of Mnih et al. (2015).
        defaults |= {"f_num": (32, 64, 64), "f_size": (8, 4, 3), "f_stride": (4, 2, 1), "f_pad": ("VALID",)}
        defaults |= {"h_dim": (512,)}
    if is_mtsp(settings):
        defaults |= {"model": "ATTENTION", "eval_num": 500}
    if is_game(settings):
        defaults |= {"f_num": (32, 32, 32), "f_size": (3, 3, 3), "f_stride": (1, 1, 1), "h_dim": (128,), "eval_num": 50}
    return defaults | own


def observation_bytes(task: Task) -> int:
    return math.prod(task.image_shape) * task.image_bytes + 4 * task.vector_size
