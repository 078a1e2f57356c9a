"""Update rules on flat vectors. Each gives the same numbers as its namesake in `torch.optim`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor

from ps.wire import sendable


class Rule(Protocol):
    @property
    def slots(self) -> tuple[str, ...]:
        """Names of the statistics that the rule keeps, each shaped like the weights and starting at zero."""

    def apply(self, weights: Tensor, gradient: Tensor, slots: Sequence[Tensor], lr: Any, count: int) -> None:
        """Make update number `count` (from 1) in place."""


@sendable
@dataclass(frozen=True)
class Adam:
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    decoupled: bool = False
    """AdamW's form of weight decay."""
    slots: ClassVar[tuple[str, ...]] = ("exp_avg", "exp_avg_sq")

    def apply(self, weights: Tensor, gradient: Tensor, slots: Sequence[Tensor], lr: float, count: int) -> None:
        # The bare kernel: building a torch.optim.Adam imports the compiler, which takes seconds.
        kernel = torch._fused_adamw_ if self.decoupled else torch._fused_adam_
        kernel(
            [weights],
            [gradient],
            [slots[0]],
            [slots[1]],
            [],
            [torch.full((), float(count), device=weights.device)],
            lr=lr,
            beta1=self.betas[0],
            beta2=self.betas[1],
            weight_decay=self.weight_decay,
            eps=self.eps,
            amsgrad=False,
            maximize=False,
        )


@sendable
@dataclass(frozen=True)
class RMSprop:
    alpha: float = 0.99
    eps: float = 1e-8
    momentum: float = 0.0
    weight_decay: float = 0.0
    slots: ClassVar[tuple[str, ...]] = ("square_avg", "momentum")

    def apply(self, weights: Tensor, gradient: Tensor, slots: Sequence[Tensor], lr: float, count: int) -> None:
        square_avg, velocity = slots
        gradient = gradient.add(weights, alpha=self.weight_decay)
        square_avg.mul_(self.alpha).addcmul_(gradient, gradient, value=1 - self.alpha)
        velocity.mul_(self.momentum).addcdiv_(gradient, square_avg.sqrt().add_(self.eps))
        weights.add_(velocity, alpha=-lr)


@sendable
@dataclass(frozen=True)
class SGD:
    momentum: float = 0.0
    weight_decay: float = 0.0
    slots: ClassVar[tuple[str, ...]] = ("momentum",)

    def apply(self, weights: Tensor, gradient: Tensor, slots: Sequence[Tensor], lr: float, count: int) -> None:
        velocity = slots[0].mul_(self.momentum).add_(gradient).add_(weights, alpha=self.weight_decay)
        weights.add_(velocity, alpha=-lr)


@sendable
@dataclass(frozen=True)
class Add:
    """For clients that work out the change themselves."""

    slots: ClassVar[tuple[str, ...]] = ()

    def apply(self, weights: Tensor, gradient: Tensor, slots: Sequence[Tensor], lr: float, count: int) -> None:
        weights.add_(gradient)


@sendable
@dataclass(frozen=True)
class Switch:
    """`Add` for zeros and ones, of which several clients may switch the same."""

    slots: ClassVar[tuple[str, ...]] = ()

    def apply(self, weights: Tensor, gradient: Tensor, slots: Sequence[Tensor], lr: float, count: int) -> None:
        weights.copy_((weights + gradient).clamp_(0, 1))


@sendable
class Part(NamedTuple):
    """A stretch of the vector that belongs to one group."""

    group: int
    start: int
    stop: int
    rule: Rule


@sendable
@dataclass(frozen=True)
class Grouped:
    """A rule for each group of weights. `lr` has a learning rate for each, or None where the group is left alone.

    Groups are updated at paces of their own, so the last slot counts each weight's updates. Being a slot, that count
    is cut into shards, saved and restored like the rest.
    """

    parts: tuple[Part, ...]
    slots: tuple[str, ...]

    def apply(self, weights: Tensor, gradient: Tensor, slots: Sequence[Tensor], lr: Any, count: int) -> None:
        for group, start, stop, rule in self.parts:
            if lr[group] is not None:
                own = [slots[self.slots.index(name)][start:stop] for name in rule.slots]
                updates = int(slots[-1][start:stop].add_(1)[0])
                rule.apply(weights[start:stop], gradient[start:stop], own, lr[group], updates)

    def within(self, first: int, end: int) -> "Grouped":
        """For the shard that holds this stretch."""
        parts = (
            part._replace(start=max(part.start - first, 0), stop=min(part.stop, end) - first) for part in self.parts
        )
        return replace(self, parts=tuple(part for part in parts if part.start < part.stop))
