"""Setting up torch for this process."""

import os
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from worker.common.errors import InputError
from worker.common.seeds import derive_seed, seed_python_and_numpy
from worker.settings import Settings

CPU = torch.device("cpu")


def own_device(settings: Settings) -> torch.device:
    """The launcher shows each process only its own GPU."""
    return device_for(0 if settings.gpu else None)


def device_for(gpu: int | None) -> torch.device:
    try:
        return CPU if gpu is None else usable_gpu(gpu)
    except InputError as error:
        raise InputError(f"--gpu: {error}. Leave --gpu out to use the CPU.") from None


def usable_gpu(number: int = 0) -> torch.device:
    """One that is listed may still be busy, full, or too old or new for this torch."""
    if not torch.cuda.is_available():
        raise InputError(f"torch {torch.__version__} finds no usable GPU")
    if number and number >= (listed := torch.cuda.device_count()):
        raise InputError(f"there is no GPU {number}. They count from 0, and torch finds {listed}")
    device = torch.device("cuda", number)
    try:
        ones = torch.ones(8, 8, device=device)
        (ones @ ones).sum().item()
    except RuntimeError as error:
        raise InputError(
            f"torch {torch.__version__} cannot compute on the GPU ({str(error).splitlines()[0]})"
        ) from None
    return device


def seed_globals(seed: int) -> None:
    """Users' environments and encoders may draw from any of these."""
    seed_python_and_numpy(seed)
    torch.manual_seed(derive_seed(seed, "torch"))


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """`seed_globals` for a while, in a process that is not ours."""
    generators = [torch.default_generator, *([] if device == CPU else [torch.cuda.default_generators[device.index]])]
    python, numpy, states = random.getstate(), np.random.get_state(), {each: each.get_state() for each in generators}
    seed_python_and_numpy(seed)
    try:
        for generator in states:
            generator.manual_seed(derive_seed(seed, "torch"))
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        for generator, state in states.items():
            generator.set_state(state)


@contextmanager
def threads_as_asked() -> Iterator[None]:
    """One, unless OMP_NUM_THREADS is set. Torch's threads spin for each other, so beside a run more are slower."""
    before = torch.get_num_threads()
    torch.set_num_threads(before if os.environ.get("OMP_NUM_THREADS") else 1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@dataclass
class BeatingHook:
    beat: Callable[[], None]

    def __call__(self, *_: object) -> None:
        self.beat()

    def __deepcopy__(self, _: object) -> "BeatingHook":
        """A target network beats the same heart."""
        return self


def beat_while_computing(network: torch.nn.Module, beat: Callable[[], None]) -> None:
    """One large plan can take minutes, and must not look like a hang."""
    for part in network.children():
        part.register_forward_pre_hook(BeatingHook(beat))
