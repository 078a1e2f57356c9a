"""From observations to states: a body chosen by --model, with optional normalisation and memory."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from worker.common.errors import InputError
from worker.common.imports import import_object
from worker.config.settings import Settings
from worker.envs.task import Task
from worker.nets.centred import centre
from worker.nets.geometry import centred_shape, convolutions
from worker.nets.kernels import pixels
from worker.nets.layers import ACTIVATIONS, dense_stack, features, he, initialised
from worker.nets.modes import ModeSwitch
from worker.nets.normaliser import Normaliser
from worker.nets.precision import low_precision, training_precision
from worker.nets.tape import Tape
from worker.rollouts import Observation, Rollout

DEFAULT_WIDTHS = (128, 128)
_NUMBERS_IN_THE_CACHE = 2**18

Array = TypeVar("Array", Tensor, np.ndarray)
Sums = list[Tensor]
"""What some observations add to the statistics of --normalize. Empty without that flag."""


class MLP(nn.Module):
    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__()
        inputs = math.prod(task.image_shape) + task.vector_size
        self.layers = dense_stack(inputs, settings.h_dim or DEFAULT_WIDTHS, settings.activation)

    def forward(self, image: Tensor, vector: Tensor) -> Tensor:
        return self.layers(torch.cat([image.flatten(1), vector], 1))


class CNN(nn.Module):
    """Convolutions, then each number of the vector as one more constant plane, then any dense layers."""

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__()
        self.convolutions = nn.Sequential()
        self.tape: Tape | None = None
        channels, height, width = task.image_shape
        for filters, kernel, stride, (left, right, top, bottom), _ in convolutions(settings, height, width):
            if (left, top) != (right, bottom):
                self.convolutions.append(nn.ZeroPad2d((0, right - left, 0, bottom - top)))
            self.convolutions.append(initialised(nn.Conv2d(channels, filters, kernel, stride, (top, left)), he))
            self.convolutions.append(ACTIVATIONS[settings.activation]())
            channels = filters
        planes = self.convolutions(torch.zeros(1, *task.image_shape))
        self.dense = dense_stack(planes.numel() + task.vector_size, settings.h_dim, settings.activation)

    def forward(self, image: Tensor, vector: Tensor) -> Tensor:
        planes = (self.tape or self.convolutions)(image.contiguous(memory_format=torch.channels_last))
        if self.dense:
            return self.dense(torch.cat([features(planes), vector], 1))
        constants = vector[:, None, None].expand(-1, *planes.shape[2:], -1)
        return torch.cat([planes.movedim(1, -1), constants], -1).movedim(-1, 1)


class Unchanged(nn.Module):
    def forward(self, image: Tensor, vector: Tensor) -> Tensor:
        return torch.cat([image.flatten(1), vector], 1)


def _body(task: Task, settings: Settings) -> nn.Module:
    if settings.model == "MAP":
        return Unchanged()
    if ":" in settings.model:
        return import_object(settings.model, settings.directory)(task, settings)
    return CNN(task, settings) if task.has_image and settings.model != "MLP" else MLP(task, settings)


def _normalisers(task: Task, settings: Settings) -> list[Normaliser]:
    if not settings.normalize:
        return []
    shape = (task.image_shape[0], 1, 1) if settings.normalize_by_plane and task.has_image else task.image_shape
    return [Normaliser(shape, is_bounded=task.image_bytes == 1), Normaliser((task.vector_size,))]


class Encoder(nn.Module):
    shape: tuple[int, ...]
    """Of one state: (C, H, W) or (C,)."""

    def __init__(self, task: Task, settings: Settings, body: nn.Module | None = None) -> None:
        super().__init__()
        self._image_scale, self._vector_size = task.image_scale, task.vector_size
        self._features = slice(task.vector_size) if task.is_masked else None
        self._centres = settings.centred
        self._activation = settings.activation
        self._bfloat16 = settings.bfloat16
        if settings.centred:
            task = replace(task, image_shape=centred_shape(task.image_shape[1]))
        self.normalisers = nn.ModuleList(_normalisers(task, settings))
        self.body = _body(task, settings) if body is None else body
        self._mode = ModeSwitch(self.body)
        self._has_kernel = settings.kernels and type(self.body) is CNN and not settings.centred
        with torch.no_grad():
            self.shape = tuple(self.body(torch.zeros(2, *task.image_shape), torch.zeros(2, task.vector_size)).shape[1:])
        if len(self.shape) not in (1, 3):
            raise InputError(f"--model: {settings.model} must return [N, C] or [N, C, H, W], not {self.shape}")
        self.lstm = nn.LSTMCell(math.prod(self.shape), settings.lstm_dim) if settings.model == "LSTM" else None
        self.is_recurrent = self.lstm is not None
        if self.is_recurrent:
            self.shape = (settings.lstm_dim,)

    @property
    def constant_planes(self) -> int:
        """How many of a state's last planes only repeat the observed vector."""
        return self._vector_size if type(self.body) is CNN and len(self.shape) == 3 else 0

    def blank_memory(self, count: int, device: torch.device) -> Tensor:
        return torch.zeros(count, 2 * self.shape[0] if self.is_recurrent else 0, device=device)

    def forward(self, observation: Observation, memory: Tensor) -> tuple[Tensor, Tensor]:
        """One step of acting: the states [N, …] and the next memory."""
        return self._remember(self.perceive(observation, is_learning=False), memory)

    def unroll(self, rollout: Rollout, wanted: Tensor) -> tuple[Tensor, Tensor]:
        """The states of the observations that `wanted` [T + 1, N] marks, and the next rollout's memory."""
        if isinstance(self.body, CNN) and self.body.tape:
            length = len(wanted) if self.is_recurrent or wanted[-1].any() else len(wanted) - 1
            if length == len(wanted):
                with torch.no_grad():  # The actor has not seen the last observation.
                    self.perceive(rollout.observations[-1])
            if not self.is_recurrent:
                every = self.perceive(rollout.observations[:length].map(lambda x: x.flatten(0, 1)))
                return every.movedim(1, -1)[wanted[:length].flatten()].movedim(-1, 1), rollout.memory
        elif not self.is_recurrent:
            return self.perceive(rollout.observations_at(*wanted.nonzero(as_tuple=True))), rollout.memory
        *inputs, last = self.perceive(rollout.observations.map(lambda x: x.flatten(0, 1))).chunk(len(wanted))
        memory, states = rollout.memory, []
        for percept, valid in zip(inputs, rollout.valid, strict=True):
            state, memory = self._remember(percept, memory)
            memory = memory * valid[:, None]
            states.append(state)
        states.append(self._remember(last, memory)[0])
        return torch.stack(states)[wanted], memory

    @contextmanager
    def taping(self) -> Iterator[None]:
        """Around one rollout of an actor, and one `unroll` of it, which then reuses the actor's convolutions."""
        if type(self.body) is not CNN:
            yield
            return
        self.body.tape = Tape(self.body.convolutions, self._activation)
        try:
            yield
        finally:
            self.body.tape = None

    def perceive(self, observation: Observation, is_learning: bool | None = None) -> Tensor:
        """The body's output, which without an LSTM is the state. By default it is learning if a gradient can follow."""
        if is_learning is None:
            is_learning = torch.is_grad_enabled() and any(weight.requires_grad for weight in self.body.parameters())
        self._mode.set(is_learning and self.training and len(observation) > 1)  # One row has no batch statistics.
        is_low = self._bfloat16 and self.training
        precision = training_precision(is_low, observation.image.device)
        if self._has_kernel and pixels.can_take(observation.image):
            of_image, of_vector = cast(list[Normaliser], self.normalisers) or (None, None)
            image = pixels.converted(observation.image, self._image_scale, of_image, precision)
            vector = self._without_mask(observation.vector)
            vector = of_vector(vector) if of_vector else vector
        else:
            image, vector = self.normalised(observation)
        if not is_low:
            return self.body(image, vector)
        if isinstance(self.body, CNN):  # It reorders the pixels, which is quicker once they are small.
            image = image.to(precision)
        with low_precision(True, vector):
            return self.body(image, vector).float()

    def normalised(self, observation: Observation) -> list[Tensor]:
        """The image and the vector, as the body gets them."""
        parts = self._inputs(observation)
        for index, normaliser in enumerate(self.normalisers):
            parts[index] = normaliser(parts[index])
        return parts

    def array_normaliser(self) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """`normalised` with the statistics as they are now, from the arrays of a batch to flat rows."""
        parts = [cast(Normaliser, normaliser).for_arrays() for normaliser in self.normalisers]
        scale = np.float32(self._image_scale)

        def normalise(image: np.ndarray, vector: np.ndarray) -> np.ndarray:
            vector = parts[1](self._without_mask(vector)) if parts else self._without_mask(vector)
            if not image.size:
                return vector
            image = parts[0](image * scale) if parts else image * scale
            return np.concatenate([image.reshape(len(image), -1), vector], 1)

        return normalise

    def absorb(self, observation: Observation) -> None:
        """Add a batch to the statistics of --normalize."""
        for normaliser, part in zip(self.normalisers, self._inputs(observation), strict=True):
            cast(Normaliser, normaliser).absorb(part)

    def sums(self, observation: Observation) -> Sums:
        """For another process to `add_sums`."""
        if not self.normalisers:
            return []
        rows = max(16, _NUMBERS_IN_THE_CACHE // (math.prod(observation.image.shape[1:]) + self._vector_size))
        parts = (self._inputs(observation[first : first + rows]) for first in range(0, max(1, len(observation)), rows))
        normalisers = cast(list[Normaliser], self.normalisers)
        sums = [normaliser.sums(part) for normaliser, part in zip(normalisers, next(parts), strict=True)]
        for inputs in parts:
            for total, normaliser, part in zip(sums, normalisers, inputs, strict=True):
                total += normaliser.sums(part)
        return [total.cpu() for total in sums]

    def add_sums(self, sums: Sums) -> None:
        for normaliser, part in zip(self.normalisers, sums, strict=True):
            cast(Normaliser, normaliser).add(part)

    def _inputs(self, observation: Observation) -> list[Tensor]:
        image = centre(observation.image) if self._centres else observation.image
        # Multiplying bytes by a float directly is many times slower.
        scaled = torch.empty_like(image, dtype=torch.float32).copy_(image).mul_(self._image_scale)
        return [scaled, self._without_mask(observation.vector)]

    def _without_mask(self, vector: Array) -> Array:
        return vector if self._features is None else vector[:, self._features]

    def _remember(self, percept: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        if self.lstm is None:
            return percept, memory
        hidden, cell = self.lstm(features(percept), memory.chunk(2, 1))
        return hidden, torch.cat([hidden, cell], 1)
