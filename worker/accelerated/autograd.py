"""For a fast path whose gradient is itself to be differentiated."""

from typing import Any

import torch
from torch import Tensor


def differentiable_gradients(outputs: Any, inputs: Any, of_outputs: Any) -> list[Tensor | None]:
    """By autograd. An input that needs none gets None."""
    wanted = [each for each in inputs if each is not None and each.requires_grad]
    pairs = [pair for pair in zip(outputs, of_outputs, strict=True) if pair[0].requires_grad and pair[1] is not None]
    ends, slopes = zip(*pairs, strict=True)
    found = dict(
        zip(wanted, torch.autograd.grad(ends, wanted, slopes, create_graph=True, allow_unused=True), strict=True)
    )
    return [found.get(each) for each in inputs]
