"""From the optimiser flags and an algorithm's parameter groups to update rules and learning rates."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ps.messages import Metrics, Progress
from ps.rules import SGD, Adam, Grouped, Part, RMSprop, Rule
from worker.common.conversion import parse_as
from worker.common.errors import InputError
from worker.common.flags import flags_of
from worker.settings import OptimiserConfig, Settings
from worker.training.muon import Muon
from worker.training.schedules import learning_rate

Rates = float | tuple[float | None, ...]


class ParameterGroup:
    """Weights with an optimiser of their own. They rest in any update whose loss gives them no gradient."""

    def __init__(self, name: str, parameters: Iterable[nn.Parameter], **flags: Any) -> None:
        """`flags` are any of the optimiser's, such as `lr`, `optimizer` and `lr_schedule`. The others are the run's."""
        self.name, self.parameters, known = name, set(parameters), flags_of(OptimiserConfig)
        if unknown := flags.keys() - known.keys():
            raise InputError(f"the parameter group {name} cannot set {min(unknown)}, only {', '.join(known)}")
        self.flags = {
            key: parse_as(f"{key} of the parameter group {name}", known[key].parse, flags[key]) for key in flags
        }


class UpdateRules:
    """For the flat vector of a network's weights."""

    def __init__(self, settings: Settings, network: nn.Module, groups: Sequence[ParameterGroup] = ()) -> None:
        weights = list(network.parameters())
        self.has_own_groups = bool(groups)
        frozen = [weight for weight in weights if not weight.requires_grad]
        if frozen and (settings.weight_decay or any(group.flags.get("weight_decay") for group in groups)):
            groups = [*groups, ParameterGroup("frozen", frozen, weight_decay=0)]
        self._settings = [settings, *(settings.changed(**group.flags) for group in groups)]
        self._curves = ["train/lr", *(f"train/lr/{group.name}" for group in groups)]
        self.rule = (
            self._grouped(weights, groups) if groups else update_rule(settings, [each.shape for each in weights])
        )
        self.reward_normaliser = getattr(network, "reward_normaliser", None)
        self.run_on_servers = settings.shared and all(own.optimizer != "muon" for own in self._settings)
        """Muon needs whole matrices, which a shard does not have."""

    def scheduled(self, progress: Progress) -> Rates:
        rates = tuple(learning_rate(own, progress.step, progress.seconds) for own in self._settings)
        return rates if isinstance(self.rule, Grouped) else rates[0]

    def rates_for(self, gradient: Tensor, scheduled: Rates) -> Rates:
        """With None for each group that the gradient leaves out."""
        if not (isinstance(self.rule, Grouped) and isinstance(scheduled, tuple)):
            return scheduled
        moving = {part.group for part in self.rule.parts if _has_any(gradient[part.start : part.stop])}
        return tuple(rate if group in moving else None for group, rate in enumerate(scheduled))

    def curves(self, rates: Rates) -> Metrics:
        each = zip(self._curves, rates if isinstance(rates, tuple) else [rates], strict=True)
        return {name: (rate, 1) for name, rate in each if rate is not None}

    def _grouped(self, weights: list[nn.Parameter], groups: Sequence[ParameterGroup]) -> Grouped:
        numbers: dict[Tensor, int] = {}
        for number, group in enumerate(groups, 1):
            is_shared = any(weight.requires_grad for weight in group.parameters & numbers.keys())
            if not group.parameters or group.parameters - set(weights) or is_shared:
                raise InputError(f"the parameter group {group.name} needs weights of the policy that are in no other")
            numbers |= dict.fromkeys(group.parameters, number)
        parts, start = [], 0
        for number, members in itertools.groupby(weights, lambda weight: numbers.get(weight, 0)):
            shapes = [weight.shape for weight in members]
            stop = start + sum(shape.numel() for shape in shapes)
            parts.append(Part(number, start, stop, update_rule(self._settings[number], shapes)))
            start = stop
        slots = sorted({slot for part in parts for slot in part.rule.slots})
        # The count starts afresh with the statistics, if a resume chooses other optimisers.
        return Grouped(tuple(parts), (*slots, f"updates of {','.join(own.optimizer for own in self._settings)}"))


def _has_any(gradient: Tensor) -> bool:
    """`Tensor.any` is slow on floats, and mostly the first few numbers tell."""
    return bool(gradient[:1024].count_nonzero() or gradient.count_nonzero())


def update_rule(settings: Settings, shapes: Sequence[torch.Size] = ()) -> Rule:
    """`shapes` are those of the tensors in the vector, for Muon."""
    if settings.optimizer == "muon":
        return Muon(
            tuple(shapes), Adam(settings.betas, settings.optimizer_eps), settings.weight_decay, settings.bfloat16
        )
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

    def change(self, gradient: Tensor, lr: Rates) -> Tensor:
        self._count += 1
        moved = self._weights.clone()
        self._rule.apply(moved, gradient, self._slots, lr, self._count)
        return moved.sub_(self._weights)

    def save(self) -> dict[str, Any]:
        return {"updates": self._count, "slots": [slot.cpu() for slot in self._slots]}

    def load(self, state: dict[str, Any]) -> None:
        if len(state["slots"]) != len(self._slots):  # The algorithm has gained or lost parameter groups.
            return
        self._count = state["updates"]
        for slot, saved in zip(self._slots, state["slots"], strict=True):
            slot.copy_(saved)
