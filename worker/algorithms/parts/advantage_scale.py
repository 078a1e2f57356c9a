"""The spread by which a policy gradient's advantages are divided."""

from collections.abc import Sequence

ROUNDS_REMEMBERED = 128
_SAME_KIND_OF_ROUND, _VARIANCE_OF_A_GLITCH = 10.0, 1e4
"""Ratios of two rounds' variances."""


def pooled_variance(earlier: Sequence[float], own: float) -> float:
    """A round's own variance, mixed with those of the latest rounds that were of quite another size.

    Divided by its own spread alone, a round that missed a rare penalty would count as much as one that met it.
    A single earlier round that dwarfs all others is left out.
    """
    variances = sorted([*earlier, own])
    if len(variances) > 1 and own < variances[-1] > _VARIANCE_OF_A_GLITCH * variances[-2]:
        variances.pop()
    low, high = own / _SAME_KIND_OF_ROUND, own * _SAME_KIND_OF_ROUND
    return sum(own if low <= each <= high else each for each in variances) / len(variances)


def remembered(earlier: Sequence[float], own: float) -> list[float]:
    return [*earlier, own][1 - ROUNDS_REMEMBERED :]
