"""Running statistics that all workers share: of observations, and of returns."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from worker.rollouts import Rollout

LIMIT = 10.0


class Moments(nn.Module):
    """Keeps plain sums, so that workers' contributions add up in any order.

    The sums are of distances from `origin`, some typical sample, which spares float32's digits.
    They start as if from one sample of variance 1.
    """

    origin: Tensor
    count: Tensor
    total: Tensor
    squares: Tensor
    unrecorded: Tensor
    """What this process has added that is still too little to change a float32 sum."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("origin", torch.zeros(shape))
        self.register_buffer("count", torch.ones(()))
        self.register_buffer("total", torch.zeros(shape))
        self.register_buffer("squares", torch.ones(shape))
        self.register_buffer("unrecorded", torch.zeros(1 + 2 * self.total.numel(), dtype=torch.float64), False)

    def mean_and_variance(self) -> tuple[Tensor, Tensor]:
        offset = self.total / self.count
        return self.origin + offset, (self.squares / self.count - offset**2).clamp(min=1e-8)

    def sums(self, batch: Tensor) -> Tensor:
        """A batch's count, total and squares, as one vector for `add`."""
        distances = batch - self.origin
        sums = self.count.new_tensor(len(batch)), distances.sum(0), distances.square_().sum(0)
        return torch.cat([part.flatten() for part in sums]).double()

    def add(self, sums: Tensor) -> None:
        """Each sum moves by whole units of its last place, which a server adds without rounding. The rest waits."""
        recorded = self.count, self.total, self.squares
        exact = torch.cat([part.flatten() for part in recorded]) + self.unrecorded + sums.to(self.unrecorded)
        rounded = exact.float()
        # The servers refuse sums that are not finite, so those must leave no trace here.
        self.unrecorded.copy_((exact - rounded).nan_to_num(0, 0, 0))
        for part, piece in zip(recorded, rounded.split([part.numel() for part in recorded]), strict=True):
            part.copy_(piece.view_as(part))


class Normaliser(Moments):
    def mean_and_inverse_std(self) -> tuple[Tensor, Tensor]:
        mean, variance = self.mean_and_variance()
        return mean, variance.rsqrt()

    def forward(self, batch: Tensor) -> Tensor:
        if not self.origin.numel():  # Most tasks lack either the image or the vector.
            return batch
        mean, inverse_std = self.mean_and_inverse_std()
        return (batch - mean).mul_(inverse_std).clamp(-LIMIT, LIMIT)

    def for_arrays(self) -> Callable[[np.ndarray], np.ndarray]:
        shift, scale = (part.numpy() for part in self.mean_and_inverse_std())
        return lambda batch: np.minimum(np.maximum((batch - shift) * scale, -LIMIT), LIMIT)

    def absorb(self, batch: Tensor) -> None:
        """The first batch sets the origin, so one process must absorb it before the sums are shared."""
        if self.count == 1:
            self.origin.copy_(batch.mean(0))
        self.add(self.sums(batch))


class PlaneNormaliser(Normaliser):
    """For images. An object looks the same wherever it is, as convolutions assume, and a rare one still stands out."""

    def mean_and_variance(self) -> tuple[Tensor, Tensor]:
        means, variances = super().mean_and_variance()
        mean = means.mean((1, 2), keepdim=True)
        variance = (variances + (means - mean).square()).mean((1, 2), keepdim=True)
        # pixels.c reads a number for every pixel.
        return mean.expand_as(means).contiguous(), variance.expand_as(means).contiguous()


class RewardNormaliser(Moments):
    """Divides rewards by the standard deviation of the discounted return, so that values are near 1 in any task."""

    def __init__(self, gamma: float) -> None:
        super().__init__(())
        self._gamma = gamma
        self._so_far = np.zeros(())

    def forward(self, rewards: Tensor) -> Tensor:
        return (rewards * self.mean_and_variance()[1].rsqrt()).clamp(-LIMIT, LIMIT)

    def follow(self, rollout: Rollout) -> Tensor:
        """The sums of each episode's discounted return so far. Pass every rollout of one actor, in order."""
        rewards, valid = rollout.rewards.cpu().numpy(), rollout.valid.cpu().numpy()
        discounts = self._gamma ** rollout.durations.cpu().numpy()
        returns = np.empty_like(rewards)
        for t in range(len(rewards)):
            returns[t] = self._so_far = np.where(valid[t], discounts[t] * self._so_far + rewards[t], 0)
        return self.sums(torch.from_numpy(returns[valid]).to(self.origin.device))
