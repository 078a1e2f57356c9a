"""The checks that need torch. The launcher runs them only for settings that call for them."""

import os

import torch

from worker.algorithms.base import build_policy
from worker.run.checkpoints import Checkpoint, find_checkpoint
from worker.envs.batch import task_of
from worker.common.errors import InputError
from worker.config.settings import Settings
from worker.training.vectors import check_shapes


def check_gpus(gpus: tuple[int, ...]) -> None:
    # Ids are the machine's own, whatever the caller's mask.
    mask = os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    count = torch.cuda.device_count()
    if mask is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = mask
    if max(gpus) >= count:
        raise InputError(f"--gpu: there is no GPU {max(gpus)}, as torch {torch.__version__} finds {count or 'none'}")


def check_network(settings: Settings, is_new: bool) -> None:
    try:
        policy = build_policy(task_of(settings), settings)
    except InputError:
        raise
    except Exception as error:  # A user's encoder or algorithm may raise anything.
        raise InputError(f"the network cannot be built: {type(error).__name__}: {error}") from None
    if settings.init_from and is_new:
        try:
            check_shapes(policy, Checkpoint.load(find_checkpoint(settings.init_from)))
        except InputError as error:
            raise InputError(f"--init-from: {error}") from None
