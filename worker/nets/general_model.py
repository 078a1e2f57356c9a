"""A learned model that knows nothing of its task.

An abstract state is a summary vector and, if the encoder gives planes, planes of that size too. The summary carries
what concerns the whole state, which convolutions could only spread a cell at a time.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from worker.nets.encoder import Encoder
from worker.nets.layers import Init, dense, features, he, initialised

_OPTION_GAIN = 3.0
"""An option is one input beside a whole summary, and would otherwise be drowned at the start."""
_FIRST_CONTINUE_LOGIT = 3.0
_STATES_FOR_A_VARIANCE = 32


def _scaled(gain: float) -> Init:
    return lambda weight: nn.init.normal_(weight, std=gain / weight[0].numel() ** 0.5)


def _standardised(vectors: Tensor) -> Tensor:
    return F.layer_norm(vectors, vectors.shape[1:])


def _pooled(planes: Tensor) -> Tensor:
    """Each channel's mean and maximum. Neither depends on where in the planes something happens."""
    return torch.cat([planes.mean((2, 3)), F.max_pool2d(planes, planes.shape[2:]).flatten(1)], 1)


def _in_float32(layer: nn.Linear, hidden: Tensor) -> Tensor:
    """For an output, since 8 bits are too few for a value."""
    if hidden.dtype == layer.weight.dtype:
        return layer(hidden)
    with torch.autocast(hidden.device.type, enabled=False):
        return layer(hidden.float())


class StateSpace(NamedTuple):
    """A state is one row: the summary, then the planes cell by cell."""

    summary: int
    channels: int
    """0 without planes."""
    grid: tuple[int, ...]

    def join(self, summary: Tensor, planes: Tensor) -> Tensor:
        return torch.cat([summary, features(planes)], 1)

    def split(self, states: Tensor) -> tuple[Tensor, Tensor]:
        summary, cells = states.split([self.summary, states.shape[1] - self.summary], 1)
        return summary, cells.unflatten(1, (*self.grid, self.channels)).movedim(-1, 1)


class Convolution(nn.Conv2d):
    """3×3, and keeps the planes' shape."""

    def __init__(self, channels: int, gain: float = 1.0) -> None:
        super().__init__(channels, channels, 3, padding=1)
        initialised(self, _scaled(gain))

    def forward(self, planes: Tensor, is_residual: bool = False) -> Tensor:
        planes = planes.movedim(1, -1).contiguous().movedim(-1, 1)
        return super().forward(planes.relu()).add_(planes) if is_residual else super().forward(planes)


class GatedBlock(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.first = dense(inputs, width, _scaled(1))
        self.up = dense(width, 2 * width, _scaled(1))
        self.down = dense(width, width, _scaled(0.5))

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.first(inputs)
        gate, content = self.up(_standardised(hidden)).chunk(2, 1)
        return hidden + self.down(gate.relu() * content)


class Tower(nn.Module):
    """Residual convolutions, on planes that have first been told the summary."""

    def __init__(self, space: StateSpace, layers: int) -> None:
        super().__init__()
        self.from_summary = dense(space.summary, space.channels, _scaled(0.2))
        self.layers = nn.ModuleList(Convolution(space.channels, 0.7) for _ in range(layers))

    def forward(self, planes: Tensor, summary: Tensor, shift: Tensor | float = 0.0) -> Tensor:
        hidden = planes + (self.from_summary(summary) + shift).to(planes.dtype)[:, :, None, None]
        for layer in self.layers:
            hidden = layer(hidden, is_residual=True)
        return hidden.relu()


class Embedding(nn.Module):
    """From the encoder's output to an abstract state. Constant planes, such as a clock, go to the summary only."""

    def __init__(self, encoder: Encoder, summary: int, flat_dim: int = 0) -> None:
        super().__init__()
        channels, *grid = encoder.shape
        self.space = StateSpace(summary, channels - encoder.constant_planes if grid else 0, tuple(grid))
        self.summary = dense(channels, summary, _scaled(1))
        self.layout: nn.Module | None = None
        """Tells the summary where things are, which pooling hides."""
        if flat_dim and grid:
            every_cell = dense(math.prod(encoder.shape), flat_dim, he)
            self.layout = nn.Sequential(every_cell, nn.ReLU(), dense(flat_dim, summary, _scaled(1)))

    def forward(self, encoded: Tensor) -> Tensor:
        if not self.space.channels:
            return self.summary(encoded)
        summary = self.summary(encoded.mean((2, 3)))
        if self.layout:
            summary = summary + self.layout(features(encoded))
        return self.space.join(summary, encoded[:, : self.space.channels].to(summary.dtype))


class Readout(nn.Module):
    """From abstract states to some numbers for each, such as a value."""

    def __init__(self, space: StateSpace, layers: int, outputs: int) -> None:
        super().__init__()
        self._space = space
        if space.channels:
            self.first, self.tower = Convolution(space.channels), Tower(space, layers - 1)
        self.block = GatedBlock(space.summary + 2 * space.channels, space.summary)
        self.output = dense(space.summary, outputs, _scaled(0.1))

    def forward(self, states: Tensor) -> Tensor:
        if not self._space.channels:
            return _in_float32(self.output, self.block(_standardised(states)))
        summary, planes = self._space.split(states)
        summary = _standardised(summary)
        return _in_float32(self.output, self.block(torch.cat([summary, self._pooled(states, planes, summary)], 1)))

    def _pooled(self, states: Tensor, planes: Tensor, summary: Tensor) -> Tensor:
        return _pooled(self.tower(self.first(planes), summary))


class Prediction(NamedTuple):
    states: Tensor
    reward: Tensor
    duration: Tensor
    continue_logit: Tensor
    """The logit of the episode not ending."""


class Dynamics(nn.Module):
    """An option adds a change to the state. All options share the weights, but for a gain and a shift per channel.

    With `option_heads`, each also has weights of its own in the last layers. The earlier ones then start out alike for
    all options, so that what one option teaches them serves the others.
    """

    def __init__(self, space: StateSpace, layers: int, options: int, option_heads: bool = False) -> None:
        super().__init__()
        self._space, self._options, self._has_option_heads = space, options, option_heads
        self._option_gain = 1.0 if option_heads else _OPTION_GAIN
        if channels := space.channels:
            self.first, self.tower = Convolution(channels), Tower(space, layers - 1)
            self.gain = nn.Parameter(0.5 + 0.7 * torch.randn(options, channels))
            self.shift = nn.Parameter(0.3 * torch.randn(options, channels))
            if option_heads:
                nn.init.ones_(self.gain)
                nn.init.zeros_(self.shift)
            self.planes_change = initialised(nn.Conv2d(channels, channels, 1), _scaled(0.1))
        self.block = GatedBlock(space.summary + options + 2 * channels, space.summary)
        width = space.summary * (1 + options if option_heads else 1)
        self.summary_change = dense(width, space.summary, _scaled(0.1))
        self.output = dense(width, 3, _scaled(0.1))

    def forward(self, states: Tensor, options: Tensor | None = None) -> Prediction:
        """With no `options`, every option for every state: [A · N, …], option by option."""
        copies, every = 1, torch.arange(self._options, device=states.device)
        if options is None:
            copies, options = self._options, every[:, None].expand(-1, len(states)).flatten()
        chosen = (options[:, None] == every).to(states.dtype)
        summary, planes = self._space.split(states) if self._space.channels else (states, None)
        inputs = [_standardised(summary).repeat(copies, 1), self._option_gain * chosen]
        return self._step(states, planes, inputs, chosen)

    def _step(self, states: Tensor, planes: Tensor | None, inputs: list[Tensor], chosen: Tensor) -> Prediction:
        copies = len(chosen) // len(states) if len(states) else 1
        if planes is not None:
            gains = (chosen @ self.gain).view(copies, len(states), 1, 1, self._space.channels)
            modulated = self.first(planes).movedim(1, -1) * gains
            planes = self.tower(modulated.flatten(0, 1).movedim(-1, 1), inputs[0], chosen @ self.shift)
            inputs.append(_pooled(planes))
        hidden = self._hidden(inputs, chosen)
        change = self.summary_change(hidden)
        if planes is not None:
            change = self._space.join(change, self.planes_change(planes))
        return self._prediction((change.view(copies, *states.shape) + states).flatten(0, 1), hidden)

    def _hidden(self, inputs: list[Tensor], chosen: Tensor) -> Tensor:
        hidden = self.block(torch.cat(inputs, 1))
        if not self._has_option_heads:
            return hidden
        in_its_options_place = chosen.to(hidden.dtype)[:, :, None] * hidden[:, None]
        return torch.cat([hidden, in_its_options_place.flatten(1)], 1)

    def _prediction(self, next_states: Tensor, hidden: Tensor) -> Prediction:
        reward, duration, continue_logit = _in_float32(self.output, hidden).unbind(1)
        return Prediction(next_states, reward, duration + 1, continue_logit + _FIRST_CONTINUE_LOGIT)


class Consistency(nn.Module):
    """How far predicted states are from the embeddings of what was then observed (Ye et al., 2021)."""

    variances: Tensor
    """Of the summary and the planes. Errors are measured against them, so that shrinking the states gains nothing."""

    def __init__(self, space: StateSpace, rate: float) -> None:
        super().__init__()
        self._cuts, self._rate = [space.summary] if space.channels else [], rate
        self.register_buffer("variances", torch.full((len(self._cuts) + 1,), 0.1))

    def forward(self, predicted: Tensor, observed: Tensor) -> Tensor:
        """Summed over the states."""
        if len(observed) > 1:
            self.variances.lerp_(self._means(observed[:_STATES_FOR_A_VARIANCE].float().var(0)), self._rate)
        errors = (predicted - observed).square().sum(0).float()
        return (self._means(errors) / self.variances.clamp(min=1e-4)).sum()

    def _means(self, per_number: Tensor) -> Tensor:
        return torch.stack([part.mean() for part in per_number.tensor_split(self._cuts)])
