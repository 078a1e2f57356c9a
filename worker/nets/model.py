"""The learned model of Q and VPN: what an option does to an abstract state."""

from collections.abc import Sequence

from torch import Tensor, nn

from worker.nets.layers import Head, PerOption, glorot, he, state_layer


def _elu(inputs: Tensor) -> Tensor:
    """In place, autograd keeps one tensor and not two. But for a view it would make copies."""
    return nn.functional.elu(inputs, inplace=inputs._base is None)


class Transition(nn.Module):
    """Like `Outcome`, it takes one option per state, or None for all options as `PerOption` orders them."""

    def __init__(self, shape: Sequence[int], options: int) -> None:
        super().__init__()
        self.per_option = PerOption(shape, options, he)
        self.hidden = state_layer(shape, 3, he)
        self.change = state_layer(shape, 3, he)
        self.gate = state_layer(shape, 1, he)

    def forward(self, states: Tensor, options: Tensor | None = None) -> Tensor:
        hidden = _elu(self.hidden(_elu(self.per_option(states, options))))
        gated = self.change(hidden) * self.gate(hidden).sigmoid()
        return _elu(gated.unflatten(0, (-1 if options is None else 1, len(states))) + states).flatten(0, 1)


class Outcome(nn.Module):
    def __init__(self, shape: Sequence[int], options: int, dim: int) -> None:
        super().__init__()
        self.per_option = PerOption(shape, options, glorot)
        self.hidden = state_layer(shape, 3, glorot)
        self.reward = Head(shape, dim)
        self.duration = Head(shape, dim)

    def forward(self, states: Tensor, options: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The reward, and the duration in primitive steps."""
        hidden = _elu(self.hidden(_elu(self.per_option(states, options))))
        return self.reward(hidden), self.duration(hidden).relu() + 1
