"""From a gradient to what the servers are sent."""

import logging
import math

import torch
from torch import Tensor, nn

from ps.messages import Metrics, Progress, Push, Vectors
from worker.common.errors import RunFailed
from worker.config.settings import Settings
from worker.training.optimisers import LocalOptimiser, runs_on_servers, update_rule
from worker.training.schedules import learning_rate
from worker.training.vectors import WEIGHTS

log = logging.getLogger(__name__)

_MOST_SKIPS_IN_A_ROW = 25


def flat_gradient(network: nn.Module) -> Tensor:
    """Takes what backward passes have left in the network."""
    pieces = [torch.zeros_like(p) if p.grad is None else p.grad for p in network.parameters()]
    network.zero_grad()
    return torch.cat([piece.reshape(-1) for piece in pieces])


class Descent:
    def __init__(self, settings: Settings, network: nn.Module, vectors: Vectors) -> None:
        self._settings = settings
        self._skips_in_a_row = 0
        rule = update_rule(settings, [weight.shape for weight in network.parameters()])
        self.optimiser = None if runs_on_servers(settings) else LocalOptimiser(rule, vectors[WEIGHTS])

    def push(self, gradient: Tensor, changes: Vectors, steps: int, metrics: Metrics, progress: Progress) -> Push:
        """Clips the gradient, or drops it if it is not finite. `changes` are for the other vectors."""
        norm, most = float(gradient.norm()), self._settings.max_grad_norm
        if self._drops(norm):
            return Push(None)
        if norm > most:
            gradient *= most / norm
        lr = learning_rate(self._settings, progress.step, progress.seconds)
        weights = self.optimiser.change(gradient, lr) if self.optimiser else gradient
        own: Metrics = {"train/lr": (lr, 1), "train/gradient_norm": (norm, 1)}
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
