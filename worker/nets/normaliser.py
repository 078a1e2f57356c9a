"""Running standardisation of observations, each number by itself."""

import torch
from torch import Tensor, nn

_LIMIT = 10.0


class Normaliser(nn.Module):
    """Keeps plain sums, so that workers' contributions add up in any order.

    The sums are of distances from `origin`, some typical observation, which spares float32's digits.
    They start as if from one sample of variance 1.
    """

    origin: Tensor
    count: Tensor
    total: Tensor
    squares: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("origin", torch.zeros(shape))
        self.register_buffer("count", torch.ones(()))
        self.register_buffer("total", torch.zeros(shape))
        self.register_buffer("squares", torch.ones(shape))

    def forward(self, batch: Tensor) -> Tensor:
        if not self.origin.numel():  # Most tasks lack either the image or the vector.
            return batch
        offset = self.total / self.count
        variance = (self.squares / self.count - offset**2).clamp(min=1e-8)
        return ((batch - (self.origin + offset)) * variance.rsqrt()).clamp(-_LIMIT, _LIMIT)

    def absorb(self, batch: Tensor) -> None:
        """The first batch sets the origin, so one process must absorb it before the sums are shared."""
        if self.count == 1:
            self.origin.copy_(batch.mean(0))
        distances = batch - self.origin
        self.count += len(batch)
        self.total += distances.sum(0)
        self.squares += distances.square_().sum(0)
