"""Running standardisation of vectors."""

import torch
from torch import Tensor, nn

_LIMIT = 10.0


class Normaliser(nn.Module):
    mean: Tensor
    variance: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))

    def forward(self, vectors: Tensor) -> Tensor:
        return ((vectors - self.mean) * self.variance.clamp(min=1e-8).rsqrt()).clamp(-_LIMIT, _LIMIT)

    def absorb(self, vectors: Tensor, share: float) -> None:
        """Merge in `vectors` [N, D], which make up `share` of all that has been seen."""
        variance, mean = torch.var_mean(vectors, 0, correction=0)
        self.variance.lerp_(variance + (1 - share) * (mean - self.mean) ** 2, share)
        self.mean.lerp_(mean, share)
