"""A learned model that knows nothing of its task.

An abstract state is a summary vector and, if the encoder gives planes, planes of that size too. The summary carries
what concerns the whole state, which convolutions could only spread a cell at a time.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from worker.nets.core_layout import CoreLayout
from worker.nets.encoder import Encoder
from worker.nets.layers import Init, dense, features, he, initialised
from worker.rollouts import Steps

_OPTION_GAIN_WITHOUT_HEADS = 3.0
_FIRST_CONTINUE_LOGIT = 3.0
_STATES_FOR_A_VARIANCE = 32
_LEAST_SHARE_OF_VARIANCE = 0.1
MEAN_RATE_OF_ALL_WORKERS = 0.1
"""Per update, of a running mean that the workers share."""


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

    @property
    def width(self) -> int:
        return self.summary + self.channels * math.prod(self.grid)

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

    def __init__(self, encoder: Encoder, summary: int, layout: CoreLayout) -> None:
        super().__init__()
        channels, *grid = encoder.shape
        self.space = StateSpace(summary, channels - encoder.constant_planes if grid else 0, tuple(grid))
        self.summary = dense(channels, summary, _scaled(1))
        self.places: nn.Parameter | None = None
        """Added to the cells. It starts near 0, so that an event is first learned for all places at once."""
        if layout.has_places and grid:
            self.places = nn.Parameter(0.01 * torch.randn(math.prod(grid), self.space.channels))
        self.layout: nn.Module | None = None
        if layout.flat_width and grid:
            every_cell = dense(math.prod(encoder.shape), layout.flat_width, he)
            self.layout = nn.Sequential(every_cell, nn.ReLU(), dense(layout.flat_width, summary, _scaled(1)))

    def forward(self, encoded: Tensor) -> Tensor:
        if not self.space.channels:
            return self.summary(encoded)
        summary = self.summary(encoded.mean((2, 3)))
        if self.layout:
            summary = summary + self.layout(features(encoded))
        planes = encoded[:, : self.space.channels]
        if self.places is not None:
            planes = planes + self.places.T.unflatten(1, self.space.grid)
        return self.space.join(summary, planes.to(summary.dtype))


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


def expected_discounts(continue_logit: Tensor, durations: Tensor, gamma: float, shortest: float = 1.0) -> Tensor:
    """In the paper, an option takes at least one step."""
    return continue_logit.sigmoid() * gamma ** durations.clamp(min=shortest)


def outcome_losses(rewards: Tensor, durations: Tensor, continue_logit: Tensor, steps: Steps) -> dict[str, Tensor]:
    """Summed over the steps."""
    return {
        # Squared, so that an uncertain reward is predicted by its mean.
        "reward": F.mse_loss(rewards, steps.rewards, reduction="sum") / 2,
        "duration": F.huber_loss(durations, steps.durations, reduction="sum"),
        "end": F.binary_cross_entropy_with_logits(-continue_logit, steps.terminated.float(), reduction="sum"),
    }


def _first_gains(options: int, channels: int) -> Tensor:
    """[options, channels]. A quarter of the channels serve all options, and the rest are dealt out among them."""
    every, groups = torch.arange(channels), min(options, channels - channels // 4)
    return 1.5 * ((every % groups == torch.arange(options)[:, None] % groups) | (every < channels // 4))


class Dynamics(nn.Module):
    """An option adds a change to the state.

    It has channels of its own after the first convolution, and weights of its own in the last layers. As a mere input
    it could not at first do different things in different states, and learning that takes thousands of updates.
    """

    def __init__(self, space: StateSpace, options: int, layout: CoreLayout) -> None:
        super().__init__()
        self._space, self._options, self._heads = space, options, min(options, layout.heads)
        self._option_gain = 1.0 if self._heads else _OPTION_GAIN_WITHOUT_HEADS
        if channels := space.channels:
            self.first, self.tower = Convolution(channels), Tower(space, layout.layers - 1)
            self.gain = nn.Parameter(_first_gains(options, channels))
            self.shift = nn.Parameter(torch.zeros(options, channels))
            self.planes_change = initialised(nn.Conv2d(channels, channels, 1), _scaled(0.1))
        self.block = GatedBlock(space.summary + options + 2 * channels, space.summary)
        width = space.summary * (1 + self._heads)
        self.summary_change = dense(width, space.summary, _scaled(0.1))
        self.output = dense(width, 3, _scaled(0.1))

    def forward(self, states: Tensor, options: Tensor | None = None) -> Prediction:
        """`options` are [k, N], by default all of them. The result has k · N rows, in that order."""
        every = torch.arange(self._options, device=states.device)
        if options is None:
            options = every[:, None].expand(-1, len(states))
        chosen = (options.flatten()[:, None] == every).to(states.dtype)
        summary, planes = self._space.split(states) if self._space.channels else (states, None)
        inputs = [_standardised(summary).repeat(options.shape[0], 1), self._option_gain * chosen]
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
        if not self._heads:
            return hidden
        head = F.pad(chosen, (0, -self._options % self._heads)).unflatten(1, (-1, self._heads)).sum(1)
        in_its_heads_place = head.to(hidden.dtype)[:, :, None] * hidden[:, None]
        return torch.cat([hidden, in_its_heads_place.flatten(1)], 1)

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
        return self.error(predicted, observed)

    def error(self, predicted: Tensor, observed: Tensor) -> Tensor:
        """As `forward`, but it leaves the variances alone."""
        errors = (predicted - observed).square().sum(0).float()
        # Where objects only move, the summary never varies. Its errors must not then outweigh all other losses.
        least = (_LEAST_SHARE_OF_VARIANCE * self.variances.max()).clamp(min=1e-4)
        return (self._means(errors) / self.variances.maximum(least)).sum()

    def _means(self, per_number: Tensor) -> Tensor:
        return torch.stack([part.mean() for part in per_number.tensor_split(self._cuts)])
