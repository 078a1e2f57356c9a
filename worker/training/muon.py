"""Muon (Jordan et al., 2024): momentum, orthogonalised for each weight matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from ps.rules import Adam
from worker.nets.precision import training_precision

_NARROWEST_MATRIX = 16
_ADAM_SHARE_OF_RATE = 0.1
_ITERATIONS = 5
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315


def orthogonalise(matrix: Tensor) -> Tensor:
    """Brings all singular values near 1 by Newton–Schulz iteration.

    torch.optim.Muon always does this in bfloat16, which most CPUs can only emulate.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=_CUBIC, alpha=_QUINTIC), matrix, beta=_LINEAR)
    return matrix


@dataclass(frozen=True)
class Muon:
    """Biases and narrow matrices, such as output layers, get `adam` at a tenth of the rate."""

    shapes: tuple[torch.Size, ...]
    adam: Adam
    weight_decay: float
    bfloat16: bool = False
    """Whether to orthogonalise in it, where the processor can."""
    slots: ClassVar[tuple[str, ...]] = Adam.slots

    def apply(self, weights: Tensor, gradient: Tensor, slots: Sequence[Tensor], lr: float, count: int) -> None:
        sizes, momentum = [shape.numel() for shape in self.shapes], self.adam.betas[0]
        pieces = (vector.split(sizes) for vector in (weights, gradient, *slots))
        for shape, weight, own_gradient, *own_slots in zip(self.shapes, *pieces, strict=True):
            rows, columns = shape[:1].numel(), shape[1:].numel()
            if min(rows, columns) < _NARROWEST_MATRIX:
                self.adam.apply(weight, own_gradient, own_slots, lr * _ADAM_SHARE_OF_RATE, count)
                continue
            lookahead = own_gradient.lerp(own_slots[0].lerp_(own_gradient, 1 - momentum), momentum)
            lookahead = lookahead.to(training_precision(self.bfloat16, weight.device))
            direction = orthogonalise(lookahead.view(rows, columns)).flatten().to(weight.dtype)
            weight.mul_(1 - lr * self.weight_decay).sub_(direction, alpha=lr * max(1, rows / columns) ** 0.5)
