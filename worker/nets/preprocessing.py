"""From observations as they are stored to what a body gets: scaled, standardised, and without the action mask."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from worker.envs.task import Task
from worker.nets.centred import centre
from worker.nets.geometry import centred_shape
from worker.nets.normaliser import BackgroundNormaliser, Normaliser, SparseInputNormaliser
from worker.rollouts import Array, Observation
from worker.settings import NetworkConfig

_NUMBERS_IN_THE_CACHE = 2**18

Sums = list[Tensor]
"""What some observations add to the statistics of --normalize. Empty without that flag."""


def _of_images(task: Task, config: NetworkConfig, shape: tuple[int, ...]) -> Normaliser:
    is_bounded = task.image_bytes == 1
    if task.has_large_image and not config.stored_network.get("by_variance"):
        return BackgroundNormaliser(shape, is_bounded)
    # By plane, so that an object looks the same wherever it is, and a rare one still stands out.
    is_by_plane = task.has_image and not config.stored_network.get("by_pixel")
    return Normaliser((shape[0], 1, 1) if is_by_plane else shape, is_bounded)


def _of_vectors(task: Task, config: NetworkConfig) -> Normaliser:
    """A one-hot state has no other inputs to drown."""
    is_plain = task.is_tabular or config.stored_network.get("by_variance")
    return (Normaliser if is_plain else SparseInputNormaliser)((task.vector_size,))


def _pieces(observation: Observation) -> list[Observation]:
    """Few enough rows for their floats to stay in the cache from one operation to the next."""
    rows = max(16, _NUMBERS_IN_THE_CACHE // (math.prod(observation.image.shape[1:]) + observation.vector.shape[1]))
    if len(observation) <= 2 * rows:
        return [observation]
    return [observation[first : first + rows] for first in range(0, len(observation), rows)]


class Preprocessing(nn.Module):
    def __init__(self, task: Task, config: NetworkConfig) -> None:
        super().__init__()
        self.image_scale, self._centres = task.image_scale, config.centred
        self.image_shape = centred_shape(task.image_shape[1]) if config.centred else task.image_shape
        self._features = slice(task.vector_size) if task.is_masked else None
        self.each = [_of_images(task, config, self.image_shape), _of_vectors(task, config)] if config.normalize else []
        """The image's normaliser and the vector's, with --normalize."""
        for index, normaliser in enumerate(self.each):
            self.add_module(str(index), normaliser)

    def forward(self, observation: Observation, precision: torch.dtype = torch.float32) -> list[Tensor]:
        """The image, in that precision, and the vector."""
        if torch.compiler.is_exporting() or not observation.image.is_cpu or len(pieces := _pieces(observation)) == 1:
            return self._standardised(observation, precision)
        with self.held():
            return list(map(torch.cat, zip(*(self._standardised(piece, precision) for piece in pieces), strict=True)))

    def absorb(self, observation: Observation) -> None:
        """Add a batch to the statistics."""
        if self.each and observation.image.is_cpu and observation.image.numel() and self.each[0].count:
            return self.add(self.sums(observation))
        for normaliser, part in zip(self.each, self._scaled(observation) if self.each else (), strict=True):
            normaliser.absorb(part)

    def sums(self, observation: Observation) -> Sums:
        """For another process to `add`."""
        if not self.each:
            return []
        parts = map(self._scaled, _pieces(observation))
        sums = [normaliser.sums(part) for normaliser, part in zip(self.each, next(parts), strict=True)]
        for inputs in parts:
            for total, normaliser, part in zip(sums, self.each, inputs, strict=True):
                total += normaliser.sums(part)
        return [total.cpu() for total in sums]

    def add(self, sums: Sums) -> None:
        for normaliser, part in zip(self.each, sums, strict=True):
            normaliser.add(part)

    @contextmanager
    def held(self) -> Iterator[None]:
        """For many passes during which the statistics do not change."""
        with ExitStack() as stack:
            for normaliser in self.each:
                stack.enter_context(normaliser.held())
            yield

    def without_mask(self, vector: Array) -> Array:
        return vector if self._features is None else vector[:, self._features]

    def _standardised(self, observation: Observation, precision: torch.dtype) -> list[Tensor]:
        parts = self._scaled(observation)
        for index, normaliser in enumerate(self.each):
            parts[index] = normaliser(parts[index])
        return [parts[0].to(precision), parts[1]]

    def _scaled(self, observation: Observation) -> list[Tensor]:
        image = centre(observation.image) if self._centres else observation.image
        if not image.numel():
            return [image.float(), self.without_mask(observation.vector)]
        # Multiplying bytes by a float directly is many times slower.
        scaled = torch.empty_like(image, dtype=torch.float32).copy_(image).mul_(self.image_scale)
        return [scaled, self.without_mask(observation.vector)]
