"""The paper's learned model in kernels, for acting and planning with every option at once."""

import torch
from torch import Tensor, nn

from worker.accelerated.kernels import library, planes
from worker.nets.layers import Head
from worker.nets.model import Outcome, Transition

_FLOATS_PER_PASS = 840_000
"""The kernels keep to the cache by themselves, so a larger pass of a plan saves calls."""


def install(policy: nn.Module) -> None:
    fast = {Transition: FastTransition, Outcome: FastOutcome, Head: FastHead}
    for module in policy.modules():
        module.__class__ = fast.get(type(module), type(module))
    if library() and hasattr(policy, "floats_per_pass"):
        vars(policy)["floats_per_pass"] = _FLOATS_PER_PASS


class FastTransition(Transition):
    def forward(self, states: Tensor, options: Tensor | None = None) -> Tensor:
        if options is not None or not _is_planning(states):
            return super().forward(states, options)
        blocks = planes.into_blocks(states)
        hidden = planes.convolve([self.hidden], planes.convolve(list(self.per_option), blocks, "elu"), "elu")
        next_states = planes.gated(blocks, planes.convolve([self.change], hidden), planes.convolve([self.gate], hidden))
        return planes.out_of_blocks(next_states, len(states), len(self.per_option))


class FastOutcome(Outcome):
    def forward(self, states: Tensor, options: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if options is not None or not _is_planning(states):
            return super().forward(states, options)
        first = planes.convolve(list(self.per_option), planes.into_blocks(states), "elu")
        hidden, shape = planes.convolve([self.hidden], first, "elu"), (len(states), len(self.per_option))
        return _numbers(self.reward, hidden, *shape), _numbers(self.duration, hidden, *shape).relu() + 1


class FastHead(Head):
    def forward(self, states: Tensor) -> Tensor:
        if not _is_planning(states):
            return super().forward(states)
        return _numbers(self, planes.into_blocks(states), len(states), 1)


def _is_planning(states: Tensor) -> bool:
    return not torch.is_grad_enabled() and planes.can_take(states)


def _numbers(head: Head, blocks: Tensor, count: int, copies: int) -> Tensor:
    outputs = planes.convolve([head.output], planes.convolve([head.hidden], blocks, "elu"))
    return planes.out_of_blocks(outputs, count, copies).flatten()
