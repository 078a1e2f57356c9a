"""From a gradient to what the servers are sent."""

import logging
import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ps.messages import Metrics, Progress, Push, Vectors
from worker.common.errors import RunFailed
from worker.nets.reward_normaliser import RewardNormaliser
from worker.settings import Settings
from worker.training.rare_rewards import RareRewards
from worker.training.update_rules import LocalOptimiser, UpdateRules
from worker.training.vectors import WEIGHTS

log = logging.getLogger(__name__)

_MOST_SKIPS_IN_A_ROW = 25


def flat_gradient(network: nn.Module | Iterable[nn.Parameter]) -> Tensor:
    """Takes what backward passes have left in a network, or in the list of its weights, which is quicker to walk."""
    pieces = []
    for weight in network.parameters() if isinstance(network, nn.Module) else network:
        pieces.append((torch.zeros_like(weight) if weight.grad is None else weight.grad).reshape(-1))
        weight.grad = None
    return torch.cat(pieces)


class Optimiser:
    def __init__(self, settings: Settings, rules: UpdateRules, vectors: Vectors) -> None:
        self._settings, self._rules = settings, rules
        self._skips_in_a_row = 0
        self.local = None if rules.run_on_servers else LocalOptimiser(rules.rule, vectors[WEIGHTS])
        # SGD's steps follow the gradient's size, and a group must be able to rest.
        normaliser = None if settings.optimizer == "sgd" or rules.has_own_groups else rules.reward_normaliser
        self._rare_rewards = RareRewards(normaliser) if isinstance(normaliser, RewardNormaliser) else None

    def push(self, gradient: Tensor, changes: Vectors, steps: int, metrics: Metrics, progress: Progress) -> Push:
        """Clips the gradient, or drops it if it is not finite. `changes` are for the other vectors."""
        norm, most = float(gradient.norm()), self._settings.max_grad_norm
        if self._drops(norm):
            return Push(None)
        if norm > most:
            gradient *= most / norm
        if self._rare_rewards:
            gradient = self._rare_rewards.reshaped(gradient, min(norm, most))
        lr = self._rules.rates_for(gradient, self._rules.scheduled(progress))
        weights = self.local.change(gradient, lr) if self.local else gradient
        own = self._rules.curves(lr) | {"train/gradient_norm": (norm, 1)}
        return Push({WEIGHTS: weights} | changes, lr, steps, metrics | own)

    def addition(self, changes: Vectors, steps: int, metrics: Metrics) -> Push:
        """Finished changes, unless they are not finite."""
        total = sum(float(change.sum()) for change in changes.values())
        return Push(None) if self._drops(total) else Push(changes, steps=steps, metrics=metrics)

    def _drops(self, size: float) -> bool:
        if self._skips_in_a_row >= _MOST_SKIPS_IN_A_ROW:
            raise RunFailed(
                f"{_MOST_SKIPS_IN_A_ROW} gradients in a row were not finite. "
                "Check the environment's observations and rewards, or lower --lr."
            )
        self._skips_in_a_row = 0 if math.isfinite(size) else self._skips_in_a_row + 1
        if self._skips_in_a_row:
            log.warning("Dropped a gradient that is not finite.")
        return self._skips_in_a_row > 0
