"""V-trace (Espeholt et al., 2018): value targets for a policy π, from the steps of an older one, μ."""

from torch import Tensor

from worker.returns import discounted_sums


def vtrace(rewards: Tensor, discounts: Tensor, ratios: Tensor, values: Tensor, ld: float) -> Tensor:
    """The targets v, [T, N], from `values` V, [T + 1, N]. `ratios` are π/μ, and 0 where a step is no transition.

        ρₜ = min(1, π/μ)      cₜ = λ ρₜ
        vₜ = Vₜ + ρₜ (rₜ + γₜ Vₜ₊₁ − Vₜ) + γₜ cₜ (vₜ₊₁ − Vₜ₊₁)

    With λ = 1, vₜ − Vₜ is also the policy gradient's weight ρₜ (rₜ + γₜ vₜ₊₁ − Vₜ). With π = μ it is GAE(λ).
    """
    weights = ratios.clamp(max=1)
    errors = weights * (rewards + discounts * values[1:] - values[:-1])
    return values[:-1] + discounted_sums(errors, discounts * ld * weights)
