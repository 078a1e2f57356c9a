"""Layers such as BatchNorm and dropout, which behave one way while they learn and another while they act."""

from typing import Any

import torch
from torch import Tensor, nn


class ModeSwitch:
    """Leaves alone the parts that the module's author has put into evaluation mode, such as a frozen backbone."""

    def __init__(self, module: nn.Module) -> None:
        self.workers = 1
        """How many move the same running averages at once. At their full momentum, many would overshoot."""
        self._parts = [part for part in module.modules() if part.training]
        norms = (part for part in self._parts if isinstance(part, nn.modules.batchnorm._NormBase))
        self._momenta = {norm: norm.momentum or 0.0 for norm in norms}
        self._batches = 0
        self.set(False)

    def set(self, is_learning: bool) -> None:
        if self._parts and self._parts[0].training != is_learning:
            for part in self._parts:
                part.training = is_learning
        if is_learning and not self._batches:  # Only now are the counters those of the run, and of all its workers.
            counts = (int(norm.num_batches_tracked or 0) for norm in self._momenta)
            self._batches = max(counts, default=0) // self.workers
        self._batches += is_learning
        for norm, momentum in self._momenta.items() if is_learning else ():
            # At first a plain mean, since acting would otherwise long rely on the initial 0 and 1.
            norm.momentum = max(momentum, 1 / self._batches) / self.workers


def learn_only_with_gradients(layer: nn.Module) -> None:
    """For a layer that no `ModeSwitch` looks after."""
    if isinstance(layer, nn.modules.batchnorm._NormBase | nn.modules.dropout._DropoutNd):
        layer.register_forward_pre_hook(_enter)
        layer.register_forward_hook(_leave, always_call=True)


def _enter(layer: Any, inputs: tuple[Tensor, ...]) -> None:
    layer.may_learn = layer.training
    layer.training = layer.training and torch.is_grad_enabled() and len(inputs[0]) > 1


def _leave(layer: Any, *_: object) -> None:
    layer.training = layer.may_learn
