"""Running standardisation of observations, each number by itself."""

import torch
from torch import Tensor, nn

_LIMIT = 10.0


class Normaliser(nn.Module):
    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))

    def forward(self, batch: Tensor) -> Tensor:
        return ((batch - self.mean) * self.variance.clamp(min=1e-8).rsqrt()).clamp(-_LIMIT, _LIMIT)

    def absorb(self, batch: Tensor, share: float) -> None:
        """Merge in `batch` [N, …], which makes up `share` of all that has been seen."""
        mean = batch.mean(0)
        variance = (batch - mean).square_().mean(0)
        self.variance.lerp_(variance + (1 - share) * (mean - self.mean) ** 2, share)
        self.mean.lerp_(mean, share)
