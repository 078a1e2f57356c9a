"""What TD3 and TD7 share: a deterministic actor, which explores by noise and learns less often than its critics."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from ps.messages import Progress
from worker.algorithms.base import P
from worker.algorithms.off_policy import OffPolicyLearner
from worker.algorithms.parts.deterministic_options import DeterministicOptions
from worker.replay import Transitions

SATURATED = 3.0


def policy_loss(actions: Tensor, value_of: Callable[[Tensor], Tensor]) -> Tensor:
    """−mean Q(s, π(s)). Its gradient, −∇ₐQ · ∇π (Silver et al., 2014), reaches the actor and no critic."""
    fixed = actions.detach().requires_grad_()
    value = value_of(fixed).mean()
    (slopes,) = torch.autograd.grad(value, fixed)
    return -(value.detach() + (slopes * (actions - actions.detach())).sum())


def saturation(unsquashed: Tensor) -> Tensor:
    """Keeps an action within 99.5% of its bound. Far past that, tanh would leave no gradient to bring it back."""
    return (unsquashed.abs() - SATURATED).relu().square().mean()


class DeterministicLearner(OffPolicyLearner[P]):
    options: DeterministicOptions
    has_own_cloning_term = True
    _losses = 0

    def explore(self, states: Tensor, progress: Progress) -> Tensor:
        actions = self.policy.greedy(states)
        return (actions + self.options.exploration_noise * torch.randn_like(actions)).clamp(-1, 1)

    def smoothed(self, actions: Tensor) -> Tensor:
        """For a target, so that the actor cannot profit from a narrow peak in a critic's error."""
        limit = self.options.target_noise_clip
        return (actions + (self.options.target_noise * torch.randn_like(actions)).clamp(-limit, limit)).clamp(-1, 1)

    def cloning_term(self, batch: Transitions, actions: Tensor, values: Tensor) -> dict[str, Tensor]:
        """--cloning-weight · mean |Q| · (π(s) − a)² on the rows of --demos, if there are any."""
        if not (count := batch.demonstrated):
            return {}
        distance = mse_loss(actions[-count:], batch.actions[-count:])
        return {"cloning": self.cloning_weight * values.detach().abs().mean() * distance}

    def is_actors_turn(self) -> bool:
        """Ask once for each loss."""
        self._losses += 1
        return self._losses % self.options.policy_delay == 0
