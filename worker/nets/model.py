"""The learned model of Q and VPN: what an option does to an abstract state."""

from collections.abc import Sequence

from torch import Tensor, nn

from worker.nets.kernels import planes
from worker.nets.layers import Head, PerOption, glorot, he, state_layer


def _elu(inputs: Tensor) -> Tensor:
    """In place, autograd keeps one tensor and not two. But for a view it would make copies."""
    return nn.functional.elu(inputs, inplace=inputs._base is None)


class Transition(nn.Module):
    """Like `Outcome`, it takes one option per state, or None for all options as `PerOption` orders them."""

    def __init__(self, shape: Sequence[int], options: int, kernels: bool = False) -> None:
        super().__init__()
        self._kernels = kernels
        self.per_option = PerOption(shape, options, he)
        self.hidden = state_layer(shape, 3, he)
        self.change = state_layer(shape, 3, he)
        self.gate = state_layer(shape, 1, he)

    def forward(self, states: Tensor, options: Tensor | None = None) -> Tensor:
        if self._kernels and options is None and planes.can_take(states):
            return self._in_kernels(states)
        hidden = _elu(self.hidden(_elu(self.per_option(states, options))))
        gated = self.change(hidden) * self.gate(hidden).sigmoid()
        return _elu(gated.unflatten(0, (-1 if options is None else 1, len(states))) + states).flatten(0, 1)

    def _in_kernels(self, states: Tensor) -> Tensor:
        blocks = planes.into_blocks(states)
        hidden = planes.convolve([self.hidden], planes.convolve(list(self.per_option), blocks, "elu"), "elu")
        next_states = planes.gated(blocks, planes.convolve([self.change], hidden), planes.dense(self.gate, hidden))
        return planes.out_of_blocks(next_states, len(self.per_option), len(states)).movedim(-1, 1)


class Outcome(nn.Module):
    def __init__(self, shape: Sequence[int], options: int, dim: int, kernels: bool = False) -> None:
        super().__init__()
        self._kernels = kernels
        self.per_option = PerOption(shape, options, glorot)
        self.hidden = state_layer(shape, 3, glorot)
        self.reward = Head(shape, dim)
        self.duration = Head(shape, dim)

    def forward(self, states: Tensor, options: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The reward, and the duration in primitive steps."""
        if self._kernels and options is None and planes.can_take(states):
            return self._in_kernels(states)
        hidden = _elu(self.hidden(_elu(self.per_option(states, options))))
        return self.reward(hidden), self.duration(hidden).relu() + 1

    def _in_kernels(self, states: Tensor) -> tuple[Tensor, Tensor]:
        first = planes.convolve(list(self.per_option), planes.into_blocks(states), "elu")
        hidden = planes.convolve([self.hidden], first, "elu").flatten(1, 3)
        heads = (
            planes.dense(head.output, planes.dense(head.hidden, hidden, "elu")) for head in (self.reward, self.duration)
        )
        reward, duration = (planes.out_of_blocks(each, len(self.per_option), len(states))[:, 0] for each in heads)
        return reward, duration.relu() + 1
