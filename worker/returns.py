"""Returns, as pure functions of per-step arrays."""

from torch import Tensor

from worker.rollouts import Array, Rollout


def discounted_sums(terms: Array, factors: Array) -> Array:
    """Sₜ = termₜ + factorₜ Sₜ₊₁ along the first axis, with nothing after the end.

    Each pass doubles the number of terms in every sum, so T steps take log₂ T passes.
    """
    sums, reach = 1 * terms, 1  # A copy, of either kind of array.
    while reach < len(sums):
        factors = factors[: len(sums) - reach]
        sums[:-reach] += factors * sums[reach:]
        factors = factors[:-reach] * factors[reach:]
        reach *= 2
    return sums


def lambda_returns(rewards: Array, discounts: Array, traces: Array, next_values: Array) -> tuple[Array, Array]:
    """The return G from each step's start, and the return G′ from where it leads. All are [T, N].

        G′ₜ = (1 − λₜ) Vₜ₊₁ + λₜ Gₜ₊₁
        Gₜ  = rₜ + γₜ G′ₜ

    With λ = 1 inside an episode this is the n-step return, and G − V is GAE(λ) for any λ.
    """
    next_returns = (1 - traces) * next_values
    returns = discounted_sums(rewards + discounts * next_returns, discounts * traces)
    next_returns[:-1] += traces[:-1] * returns[1:]
    return returns, next_returns


def rollout_returns(rollout: Rollout, values: Tensor, gamma: float, ld: float) -> tuple[Tensor, Tensor]:
    """`lambda_returns` from the values of the observations that `rollout.bootstraps(ld)` marks.

    Termination is worth 0, and truncation the value of the final observation.
    """
    bootstraps = rollout.bootstraps(ld)
    next_values = values.new_zeros(bootstraps.shape).masked_scatter_(bootstraps, values)[1:]
    return lambda_returns(rollout.rewards, gamma**rollout.durations, rollout.traces(ld), next_values)


def retrace(rewards: Tensor, discounts: Tensor, traces: Tensor, taken: Tensor, next_values: Tensor) -> Tensor:
    """Retrace targets (Munos et al., 2016). All are [T, N], and `taken` is Q(sₜ, aₜ).

        Qʳᵉᵗₜ = rₜ + γₜ (Vₜ₊₁ + cₜ₊₁ (Qʳᵉᵗₜ₊₁ − Qₜ₊₁))

    The trace c is λ min(1, ρ), and 0 for a step that is no transition.
    """
    returns = rewards + discounts * next_values
    for t in reversed(range(len(rewards) - 1)):
        returns[t] += discounts[t] * traces[t + 1] * (returns[t + 1] - taken[t + 1])
    return returns
