"""Standardising observations by running statistics that all workers share."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

LIMIT = 10.0
"""In standard deviations."""
_FARTHEST_COUNTED = 100.0
"""A sample counts as at most this many standard deviations away, so that one glitch cannot flatten all others."""
_LARGEST_FACTOR = 1e37


class Normaliser(nn.Module):
    """Keeps plain sums, so that workers' contributions add up in any order.

    They are sums of distances from `origin`, some typical sample, and are float64, which holds the square of any
    float32. Nothing is added to the variance, since any constant would suit only some units.
    """

    origin: Tensor
    count: Tensor
    total: Tensor
    squares: Tensor

    def __init__(self, shape: tuple[int, ...], is_bounded: bool = False) -> None:
        """Where `shape` is 1, a sample's numbers share their statistics. If it `is_bounded`, float32 can sum them."""
        super().__init__()
        self._is_bounded = is_bounded
        self._held: tuple[Tensor, Tensor] | None = None
        for name, own in {"origin": shape, "count": (), "total": shape, "squares": shape}.items():
            self.register_buffer(name, torch.zeros(own, dtype=torch.float64))

    def mean_and_inverse_std(self) -> tuple[Tensor, Tensor]:
        """In float32. Before the first sample they are 0 and 1."""
        if self._held:
            return self._held
        if not self.origin.numel():
            return (self.origin.float(),) * 2
        mean, variance = self._mean_and_variance()
        return mean.float(), self._inverse_spread(variance).clamp(max=_LARGEST_FACTOR).float().where(
            self.count > 0, 1.0
        )

    def forward(self, batch: Tensor) -> Tensor:
        if not self.origin.numel():  # Most tasks lack either the image or the vector.
            return batch
        mean, inverse_std = self.mean_and_inverse_std()
        return (batch - mean).mul_(inverse_std).clamp(-LIMIT, LIMIT)

    @contextmanager
    def held(self) -> Iterator[None]:
        outer, self._held = self._held, self.mean_and_inverse_std()
        try:
            yield
        finally:
            self._held = outer

    def absorb(self, batch: Tensor) -> None:
        """The first batch sets the origin, so one process must absorb it before the sums are shared."""
        if not self.origin.numel():
            return
        if self.count == 0:
            self.origin.copy_(self._summed(batch.double()) / len(batch))
        self.add(self.sums(batch))

    def sums(self, batch: Tensor) -> Tensor:
        """A batch's count and sums, as one vector for `add`."""
        if self._is_bounded or not batch.numel():
            distances = batch - self.origin.float()
        else:
            mean, variance = self._mean_and_variance()
            reach = (_FARTHEST_COUNTED * variance.sqrt()).where(variance > 0, torch.inf)
            distances = batch.double().clamp(mean - reach, mean + reach).sub_(self.origin)
        sums = self.count.new_full((), len(batch)), *self._sums_of(distances)
        return torch.cat([part.flatten().double() for part in sums])

    def add(self, sums: Tensor) -> None:
        _, *parts = self.buffers()
        for part, piece in zip(parts, sums.split([part.numel() for part in parts]), strict=True):
            part += piece.to(part).view_as(part)

    def _sums_of(self, distances: Tensor) -> list[Tensor]:
        """For the buffers after `count`. It may overwrite the `distances`."""
        return [self._summed(distances), self._summed(distances.square_())]

    def _inverse_spread(self, variance: Tensor) -> Tensor:
        return variance.rsqrt()

    def _mean_and_variance(self) -> tuple[Tensor, Tensor]:
        count = self.count.clamp(min=1)
        offset = self.total / count
        return self.origin + offset, (self.squares / count - offset * offset).clamp(min=0)

    def _summed(self, batch: Tensor) -> Tensor:
        """Over the samples, each of which gives the mean of the numbers that share their statistics."""
        total = batch.sum(0)
        return total.sum_to_size(self.origin.shape) * (self.origin.numel() / max(1, total.numel()))


class SparseInputNormaliser(Normaliser):
    """Does not magnify a number that is mostly at rest, such as a contact force.

    Its standard deviation σ shrinks the rarer its events are, until they drown all other inputs. So the spread is
    √(2/π) σ² / mean |x − μ| where that is larger. It is σ for a normal distribution, and else follows the events' size.
    """

    deviations: Tensor
    """The sum of |x − μ|, with the mean as it was when each sample came."""

    def __init__(self, shape: tuple[int, ...], is_bounded: bool = False) -> None:
        super().__init__(shape, is_bounded)
        self.register_buffer("deviations", torch.zeros(shape, dtype=torch.float64))

    def _sums_of(self, distances: Tensor) -> list[Tensor]:
        offset = (self.total / self.count.clamp(min=1)).to(distances.dtype)
        deviations = self._summed((distances - offset).abs_())
        return [*super()._sums_of(distances), deviations]

    def _inverse_spread(self, variance: Tensor) -> Tensor:
        return _inverse_size_of_events(variance, self.deviations / self.count.clamp(min=1))


class BackgroundNormaliser(SparseInputNormaliser):
    """For a screen or a camera. Each pixel has its own mean, so a still background vanishes and what moves stands out.

    A plane's pixels share their spread, so an object is as bright where it seldom goes as anywhere else.
    """

    def _mean_and_variance(self) -> tuple[Tensor, Tensor]:
        """The plane's variance also bounds a glitch in a pixel that has never changed."""
        mean, variance = super()._mean_and_variance()
        return mean, variance.mean((1, 2), keepdim=True)

    def _inverse_spread(self, variance: Tensor) -> Tensor:
        return _inverse_size_of_events(variance, self.deviations.mean((1, 2), keepdim=True) / self.count.clamp(min=1))


def _inverse_size_of_events(variance: Tensor, mean_deviation: Tensor) -> Tensor:
    size = math.sqrt(2 / math.pi) * variance / mean_deviation.where(mean_deviation > 0, math.inf)
    return size.maximum(variance.sqrt()).reciprocal()
