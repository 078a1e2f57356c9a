"""Setting up torch for this process."""

import random
from collections.abc import Callable

import numpy as np
import torch

from worker.common.errors import InputError
from worker.config.settings import Settings


def own_device(settings: Settings) -> torch.device:
    """The launcher shows each process only its own GPU."""
    if settings.gpu and not torch.cuda.is_available():
        raise InputError(f"--gpu: torch {torch.__version__} finds no usable GPU. Leave --gpu out to use the CPU.")
    return torch.device("cuda" if settings.gpu else "cpu")


def seed_globals(seed: int) -> None:
    """Users' environments and encoders may draw from any of these."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def beat_while_computing(network: torch.nn.Module, beat: Callable[[], None]) -> None:
    """One large plan can take minutes, and must not look like a hang."""
    for part in network.children():
        part.register_forward_pre_hook(lambda *_: beat())
