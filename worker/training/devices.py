"""Setting up torch for this process."""

import os
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from worker.common.errors import InputError
from worker.config.settings import Settings


def own_device(settings: Settings) -> torch.device:
    """The launcher shows each process only its own GPU."""
    try:
        return usable_gpu() if settings.gpu else torch.device("cpu")
    except InputError as error:
        raise InputError(f"--gpu: {error}. Leave --gpu out to use the CPU.") from None


def usable_gpu() -> torch.device:
    """One that is listed may still be busy, full, or too old or new for this torch."""
    if not torch.cuda.is_available():
        raise InputError(f"torch {torch.__version__} finds no usable GPU")
    try:
        ones = torch.ones(8, 8, device="cuda")
        (ones @ ones).sum().item()
    except RuntimeError as error:
        raise InputError(
            f"torch {torch.__version__} cannot compute on the GPU ({str(error).splitlines()[0]})"
        ) from None
    return torch.device("cuda")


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


@contextmanager
def threads_as_asked() -> Iterator[None]:
    """One, unless OMP_NUM_THREADS is set. Torch's threads spin for each other, so beside a run more are slower."""
    before = torch.get_num_threads()
    torch.set_num_threads(before if os.environ.get("OMP_NUM_THREADS") else 1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def beat_while_computing(network: torch.nn.Module, beat: Callable[[], None]) -> None:
    """One large plan can take minutes, and must not look like a hang."""
    for part in network.children():
        part.register_forward_pre_hook(lambda *_: beat())
