"""The sizes that the convolution flags imply. Free of torch, so that a dry run can check them."""

from typing import NamedTuple

from worker.common.errors import InputError
from worker.envs.task import Task
from worker.settings import NetworkConfig


class Convolution(NamedTuple):
    filters: int
    kernel: int
    stride: int
    padding: tuple[int, int, int, int]
    """Left, right, top, bottom."""
    area: int
    """Of its output."""


def centred_shape(size: int) -> tuple[int, int, int]:
    """Wide enough to hold a maze's interior wherever the agent stands."""
    side = 2 * (size - 2) - 1
    return 2, side, side


def convolutions(config: NetworkConfig, height: int, width: int) -> list[Convolution]:
    pads = config.f_pad * len(config.f_num) if len(config.f_pad) == 1 else config.f_pad
    layers: list[Convolution] = []
    for filters, kernel, stride, pad in zip(config.f_num, config.f_size, config.f_stride, pads, strict=True):
        if pad == "VALID" and min(height, width) < kernel:
            raise InputError(
                f"--f-size: convolution {len(layers) + 1} is {kernel} wide with VALID padding, "
                f"but its input is only {height}×{width}"
            )
        height, top, bottom = _along_one_axis(height, kernel, stride, pad)
        width, left, right = _along_one_axis(width, kernel, stride, pad)
        layers.append(Convolution(filters, kernel, stride, (left, right, top, bottom), height * width))
    return layers


def convolutions_for(config: NetworkConfig, task: Task) -> list[Convolution]:
    """Those that the model has on this task, if any."""
    if not task.has_image or config.model not in ("CNN", "LSTM"):
        return []
    return convolutions(config, *(centred_shape(task.image_shape[1]) if config.centred else task.image_shape)[1:])


def _along_one_axis(size: int, kernel: int, stride: int, pad: str) -> tuple[int, int, int]:
    """The output size, and the padding before and after, as TensorFlow defines them."""
    if pad == "VALID":
        return (size - kernel) // stride + 1, 0, 0
    output = -(-size // stride)
    total = max(0, (output - 1) * stride + kernel - size)
    return output, total // 2, total - total // 2
