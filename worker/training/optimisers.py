"""From the optimiser flags to update rules, run on the servers or in the worker."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ps.rules import SGD, Adam, RMSprop, Rule
from worker.config.settings import Settings
from worker.training.muon import Muon


def runs_on_servers(settings: Settings) -> bool:
    """Muon needs whole matrices, which a shard does not have."""
    return settings.shared and settings.optimizer != "muon"


def update_rule(settings: Settings, shapes: Sequence[torch.Size] = ()) -> Rule:
    """`shapes` are those of the tensors in the vector, for Muon."""
    if settings.optimizer == "muon":
        return Muon(tuple(shapes), Adam(settings.betas, settings.optimizer_eps), settings.weight_decay)
    if settings.optimizer == "rmsprop":
        return RMSprop(settings.alpha, settings.optimizer_eps, settings.momentum, settings.weight_decay)
    if settings.optimizer == "sgd":
        return SGD(settings.momentum, settings.weight_decay)
    return Adam(settings.betas, settings.optimizer_eps, settings.weight_decay, settings.optimizer != "adam")


class LocalOptimiser:
    """Keeps a rule's statistics in the worker, which then sends the servers a finished change."""

    def __init__(self, rule: Rule, weights: Tensor) -> None:
        self._rule = rule
        self._weights = weights
        self._slots = [torch.zeros_like(weights) for _ in rule.slots]
        self._count = 0

    def change(self, gradient: Tensor, lr: float) -> Tensor:
        self._count += 1
        moved = self._weights.clone()
        self._rule.apply(moved, gradient, self._slots, lr, self._count)
        return moved.sub_(self._weights)

    def save(self) -> dict[str, Any]:
        return {"updates": self._count, "slots": [slot.cpu() for slot in self._slots]}

    def load(self, state: dict[str, Any]) -> None:
        self._count = state["updates"]
        for slot, saved in zip(self._slots, state["slots"], strict=True):
            slot.copy_(saved)
