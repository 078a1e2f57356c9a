"""A model for grids whose abstract state is the agent-centred map itself, followed by the observed vector.

Its prior is geometry: an option slides the map some way in its direction, and turning or mirroring a map
changes nothing. How far it slides, what vanishes, the reward, the duration and the end are all learned.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LEVELS = 20
_MOST_COUNTED = 3
_DYNAMICS_WIDTHS = (48, 48)
_KEEP_GAIN = 20.0
"""Lets each cell's logit move fast enough at a learning rate that suits the biases."""
_KEEP_THRESHOLD = -1.5


class Prediction(NamedTuple):
    """Each is [N, n, …] for n options per state."""

    reward: Tensor
    duration: Tensor
    continue_logit: Tensor
    """The logit of the episode not ending."""
    vector_change: Tensor
    """In `LEVELS`ths."""
    slide: Tensor
    """Logits for sliding by 0, 1, 2, … cells."""


class GatedMLP(nn.Module):
    """Residual blocks of gated units, on inputs less their running mean."""

    mean: Tensor

    def __init__(self, inputs: int, widths: tuple[int, ...], outputs: int, mean_rate: float) -> None:
        super().__init__()
        self._mean_rate = mean_rate
        self.register_buffer("mean", torch.zeros(inputs))
        self.first = nn.Linear(inputs, widths[0])
        self.up = nn.ModuleList(nn.Linear(widths[0], 2 * width) for width in widths)
        self.down = nn.ModuleList(nn.Linear(width, widths[0]) for width in widths)
        self.output = nn.Linear(widths[0], outputs)
        self.output.weight.data *= 0.1

    def forward(self, inputs: Tensor) -> Tensor:
        if self.training and torch.is_grad_enabled() and len(inputs):
            self.mean.lerp_(inputs.mean(0), self._mean_rate)
        hidden = self.first(inputs - self.mean)
        for up, down in zip(self.up, self.down, strict=True):
            gate, content = up(F.layer_norm(hidden, hidden.shape[1:])).chunk(2, 1)
            hidden = hidden + down(gate.relu() * content)
        return self.output(hidden)


def _symmetries(side: int) -> Tensor:
    """Indices into a flat map, [8, 2, side, side]. The first four turn each option's direction upwards."""
    cells = torch.arange(2 * side * side).view(2, side, side)
    return torch.stack([view.rot90(turns, (1, 2)) for view in (cells, cells.mT) for turns in range(4)])


def _thermometer(vectors: Tensor) -> Tensor:
    """Each fraction as `LEVELS` inputs that fill up in turn."""
    return (vectors[:, :, None] * LEVELS - torch.arange(LEVELS, device=vectors.device)).clamp(0, 1).flatten(1)


class MapValue(nn.Module):
    """Sees each map in the one of its eight symmetries that has the most open cells below and to the right."""

    views: Tensor
    leaning: Tensor

    def __init__(self, side: int, vector_size: int, widths: tuple[int, ...], mean_rate: float) -> None:
        super().__init__()
        symmetries, offset = _symmetries(side), torch.arange(side) - side // 2
        # The chosen view has the maze's bulk at the lower right, so the far top and left stay empty.
        margin = (side + 1) // 4
        self.register_buffer("views", symmetries[:, :, margin:, margin:].flatten(1), persistent=False)
        weights = (100 * offset[:, None] + 41 * offset).flatten().float().expand(8, -1)
        leaning = torch.zeros(8, side * side).scatter(1, symmetries[:, 0].flatten(1), weights)
        self.register_buffer("leaning", leaning.T.contiguous(), persistent=False)
        self.network = GatedMLP(self.views.shape[1] + LEVELS * vector_size, widths, 1, mean_rate)

    def forward(self, states: Tensor) -> Tensor:
        area = len(self.leaning)
        view = self.views.index_select(0, (states[:, :area] @ self.leaning).argmax(1))
        return self.network(torch.cat([states.gather(1, view), _thermometer(states[:, 2 * area :])], 1))[:, 0]


class MapMoves(nn.Module):
    """What an option has ahead of it, and how it can slide the map."""

    lanes: Tensor
    offsets: Tensor

    def __init__(self, side: int, vector_size: int) -> None:
        super().__init__()
        middle = side // 2
        self.cells = 2 * side * side
        self._reach = middle * side
        lanes = _symmetries(side)[:4, :, : middle + 1, middle - 1 : middle + 2].flatten(1)
        self.register_buffer("lanes", lanes, persistent=False)
        offsets = torch.tensor([-side, 1, side, -1])[:, None] * torch.arange(middle + 1)
        self.register_buffer("offsets", offsets, persistent=False)
        self.inputs = lanes.shape[1] + 2 + LEVELS * vector_size

    def ahead(self, states: Tensor, options: Tensor) -> Tensor:
        """The three lanes ahead of each of the `options` [N, n], turned to face its way: [N · n, inputs]."""
        maps, vectors = states[:, : self.cells], states[:, self.cells :]
        lanes = maps.gather(1, self.lanes[options].flatten(1)).unflatten(1, (options.shape[1], -1))
        counts = maps.unflatten(1, (2, -1)).sum(2).clamp(max=_MOST_COUNTED)
        shared = torch.cat([counts, _thermometer(vectors)], 1)[:, None].expand(-1, options.shape[1], -1)
        return torch.cat([lanes, shared], 2).flatten(0, 1)

    def slid(self, states: Tensor, offsets: Tensor, rows: Tensor | None = None) -> Tensor:
        """Each flat map read from each of its `offsets` [N, n], or those at `rows` from one each.

        On a possible move only empty cells wrap round.
        """
        if not len(states):
            return states.new_zeros(*offsets.shape, self.cells)
        if rows is None:
            rows = torch.arange(len(states), device=states.device)[:, None]
        padded = F.pad(states[:, : self.cells], (self._reach, self._reach))
        starts = rows * padded.shape[1] + self._reach + offsets
        return padded.flatten().unfold(0, self.cells, 1).index_select(0, starts.flatten()).unflatten(0, starts.shape)


class MapDynamics(MapMoves):
    """One small network serves all options, and predicts the likeliest outcome of each."""

    def __init__(self, side: int, vector_size: int, mean_rate: float) -> None:
        super().__init__(side, vector_size)
        self._outputs = [1, 1, 1, vector_size, self.offsets.shape[1]]
        self.network = GatedMLP(self.inputs, _DYNAMICS_WIDTHS, sum(self._outputs), mean_rate)
        self.keep = nn.Parameter(torch.full((self.cells,), 0.1))

    def forward(self, states: Tensor, options: Tensor) -> Prediction:
        """`options` is [N, n]."""
        outputs = self.network(self.ahead(states, options)).unflatten(0, options.shape)
        reward, duration, continue_logit, vector_change, slide = outputs.split(self._outputs, 2)
        return Prediction(reward[..., 0], duration[..., 0], continue_logit[..., 0], vector_change, slide)

    @torch.no_grad()
    def next_states(self, states: Tensor, options: Tensor, prediction: Prediction) -> Tensor:
        """The likeliest state after each option, [N, n, …]."""
        maps = self.slid(states, self.offsets[options, prediction.slide.argmax(2)])
        maps *= _KEEP_GAIN * self.keep > _KEEP_THRESHOLD
        return torch.cat([maps, states[:, None, self.cells :] + prediction.vector_change / LEVELS], 2)

    def consistency_loss(self, states: Tensor, options: Tensor, prediction: Prediction, real: Tensor) -> Tensor:
        """How badly one prediction per state explains the `real` next states, summed over them."""
        real_maps = real[:, : self.cells]
        candidates = self.slid(states, self.offsets[options[:, 0]])
        best = (candidates @ real_maps[:, :, None])[..., 0].argmax(1)
        slid = candidates[torch.arange(len(best), device=best.device), best]
        kept, logits = (slid * real_maps).sum(0), _KEEP_GAIN * self.keep
        change = LEVELS * (real[:, self.cells :] - states[:, self.cells :])
        return (
            F.cross_entropy(prediction.slide[:, 0], best, reduction="sum")
            + (kept * F.softplus(-logits) + (slid.sum(0) - kept) * F.softplus(logits)).sum()
            + F.huber_loss(prediction.vector_change[:, 0], change, reduction="sum")
        )
