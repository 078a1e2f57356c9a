"""Scaling, normalising and reordering an image in pixels.c. In torch, each is a pass of its own through memory."""

import torch
from torch import Tensor

from worker.accelerated.kernels import call, library
from worker.nets.normaliser import LIMIT, Normaliser


def can_take(images: Tensor) -> bool:
    """The tensors of an export are of another type."""
    return type(images) is Tensor and images.is_cpu and images.dtype == torch.uint8 and library() is not None


def converted(images: Tensor, scale: float, normaliser: Normaliser | None, dtype: torch.dtype) -> Tensor:
    """normaliser(images · scale) in float32 or bfloat16, with the channels last in memory."""
    (count, channels, height, width), images = images.shape, images.contiguous()
    numbers, results = torch.tensor([scale, LIMIT]), torch.empty(count, height, width, channels, dtype=dtype)
    statistics: list[Tensor | None] = [None, None]
    if normaliser:  # pixels.c reads a number for every pixel.
        statistics = [part.expand(images.shape[1:]).contiguous() for part in normaliser.mean_and_inverse_std()]
    tensors = images, *numbers, *statistics, results
    places = (0 if tensor is None else tensor.data_ptr() for tensor in tensors)
    call("pixels_convert", count, channels, height * width, dtype == torch.bfloat16, *places)
    return results.movedim(-1, 1)
