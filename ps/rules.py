"""Update rules on flat vectors. Each gives the same numbers as its namesake in `torch.optim`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import torch
from torch import Tensor

from ps.wire import sendable


class Rule(Protocol):
    slots: ClassVar[tuple[str, ...]]
    """Names of the statistics that the rule keeps, each shaped like the weights and starting at zero."""

    def apply(self, weights: Tensor, gradient: Tensor, slots: Sequence[Tensor], lr: float, count: int) -> None:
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
            [torch.tensor(float(count), device=weights.device)],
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
