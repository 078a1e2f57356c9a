"""Bringing rewards into a unit in which returns are near 1, whatever the task's own unit is."""

import numpy as np
import torch
from torch import Tensor, nn

from worker.rollouts import Rollout, moved

_SMALLEST_EXPONENT, LEVELS = -149, 278
"""Level 0 is that of 0. Each further level holds the magnitudes below the next power of two, up to float32's last."""
_LEVELS_TO_A_GLITCH = 7
_LARGEST_MEAN_RETURN, _LARGEST_REWARD = 5.0, 16.0


def level_of(magnitudes: np.ndarray) -> np.ndarray:
    return np.where(magnitudes > 0, np.frexp(magnitudes)[1] - _SMALLEST_EXPONENT, 0).clip(0, LEVELS - 1)


class RewardNormaliser(nn.Module):
    """Divides all rewards by one scale, and so never changes which policy is best.

    The scale is the standard deviation of the discounted return, or more where that would leave the mean return
    above 5 or a reward above 16.

    A *glitch* is a reward that is over a hundred times as large as any that has come twice. It has no part in the
    scale, which it would inflate until nothing else could be learned. Once another like it comes, both count as the
    task's own. To allow for that, the sums are kept apart by the magnitude of the reward that dominates them.
    """

    levels: Tensor
    """[4, LEVELS]: how often a level held a rollout's largest reward, and the returns' count, total and squares."""

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.register_buffer("levels", torch.zeros(4, LEVELS, dtype=torch.float64))
        self.gamma = gamma
        self._return = self._peak = np.zeros(())
        self._highest_followed = 0

    def forward(self, rewards: Tensor) -> Tensor:
        """A batch with a glitch gets a scale of its own, since its gradient would swamp the optimiser's statistics."""
        scale = max(self.scale(), float(rewards.abs().max()) / _LARGEST_REWARD)
        return (rewards.double() / (scale or 1.0)).float()

    def scale(self) -> float:
        """It is 0 until there has been a reward."""
        levels, first_glitch = self._read()
        occasions, *moments = levels[:, :first_glitch]
        if not occasions.any():
            return 0.0
        count, total, squares = (float(row.sum()) for row in moments)
        mean, largest = total / max(count, 1), _top_of(np.flatnonzero(occasions)[-1])
        deviation = max(0.0, squares / max(count, 1) - mean**2) ** 0.5
        return max(deviation, abs(mean) / _LARGEST_MEAN_RETURN, largest / _LARGEST_REWARD)

    def has_rare_rewards(self) -> bool:
        """Whether a reward that is no glitch is over a hundred times as large as any in most rollouts."""
        levels, first_glitch = self._read()
        occasions = levels[0, :first_glitch]
        median = np.searchsorted(occasions.cumsum(), occasions.sum() / 2)
        return bool(occasions[median + _LEVELS_TO_A_GLITCH :].any())

    def with_glitches_tamed(self, rewards: Tensor) -> Tensor:
        """For a replay buffer, which would teach a glitch thousands of times. It counts as the largest other reward."""
        (occasions, *_), first = self._read()
        if not occasions[first:].any() or not occasions[:first].any():
            return rewards
        largest = _top_of(np.flatnonzero(occasions[:first])[-1])
        return rewards.where(rewards.abs() < _top_of(first - 1), rewards.sign() * largest)

    def follow(self, rollout: Rollout) -> Tensor:
        """What the rollout adds to the `levels`. Pass every rollout of one actor, in order."""
        rewards, valid = rollout.rewards.cpu().numpy().astype(float), rollout.valid.cpu().numpy()
        goes_on = ~(rollout.terminated | rollout.truncated).cpu().numpy()
        discounts = self.gamma ** rollout.durations.cpu().numpy() * (valid | rollout.padding.cpu().numpy())
        discounts[1:] *= goes_on[:-1]
        rewards *= valid
        returns = _running(np.add, self._return, rewards, discounts)
        peaks = _running(np.maximum, self._peak, abs(rewards), discounts)
        self._return, self._peak = np.nan_to_num([returns[-1], peaks[-1]]) * goes_on[-1]  # Servers refuse such sums.
        returns, levels, sums = returns[valid], level_of(peaks[valid]), np.zeros((4, LEVELS))
        sums[1:] = [np.bincount(levels, returns**power, LEVELS) for power in range(3)]
        sums[0, level_of(abs(rewards).max())] = rewards.any()
        return torch.from_numpy(sums)

    def absorb(self, rollout: Rollout, workers: int) -> None:
        """`follow` and `add`. What one worker meets for the second time is a whole occasion."""
        sums = self.follow(rollout)
        level = int(sums.numpy()[0].argmax())
        self.add(sums, 1 / workers if level > self._highest_followed else 1)
        self._highest_followed = max(level, self._highest_followed)

    def add(self, sums: Tensor, share: float = 1.0) -> None:
        """The rollouts that `sums` covers make that `share` of one occasion: workers may all meet a glitch at once."""
        self.levels[1:] += moved(sums[1:], self.levels.device)
        if len(seen := sums[0].nonzero()):
            self.levels[0, int(seen[-1])] += share

    def _read(self) -> tuple[np.ndarray, int]:
        """The `levels` on the CPU, and the first of them that holds a glitch."""
        levels = self.levels.cpu().numpy()
        recurring = np.count_nonzero(levels[0, ::-1].cumsum() > 1 + 1e-9)
        return levels, int(recurring + _LEVELS_TO_A_GLITCH) if recurring else LEVELS


def _running(join: np.ufunc, before: np.ndarray, terms: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Sₜ = join(termₜ, factorₜ Sₜ₋₁). Each pass doubles the number of terms that are joined."""
    joined, factors, reach = terms.copy(), factors.astype(float), 1
    joined[0] = join(joined[0], factors[0] * before)
    while reach < len(joined):
        joined[reach:] = join(joined[reach:], factors[reach:] * joined[:-reach])
        factors[reach:] = factors[reach:] * factors[:-reach]
        reach *= 2
    return joined


def _top_of(level: int) -> float:
    return 2.0 ** int(level + _SMALLEST_EXPONENT)
