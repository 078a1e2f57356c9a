"""Setting up torch for this process."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager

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


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """`seed_globals` for a while, in a process that is not ours."""
    python, numpy, pytorch = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(pytorch)


def beat_while_computing(network: torch.nn.Module, beat: Callable[[], None]) -> None:
    """One large plan can take minutes, and must not look like a hang."""
    for part in network.children():
        part.register_forward_pre_hook(lambda *_: beat())
