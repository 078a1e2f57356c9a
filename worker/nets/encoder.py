"""From observations to states: preprocessing, then the body that --model names, then any memory."""

import inspect
import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from worker.common.errors import InputError
from worker.envs.task import Task
from worker.nets.bodies import CNN, build_body
from worker.nets.layers import features
from worker.nets.modes import ModeSwitch
from worker.nets.precision import low_precision, training_precision
from worker.nets.preprocessing import Preprocessing
from worker.rollouts import Observation, Rollout
from worker.settings import Settings


class Encoder(nn.Module):
    """A body takes an image and a vector, or else one observation with the structure of the task's space.

    One that has a `memory_size` also takes its memory, and returns the next one after the states.
    """

    shape: tuple[int, ...]
    """Of one state: (C, H, W) or (C,)."""

    def __init__(self, task: Task, settings: Settings, body: nn.Module | None = None) -> None:
        super().__init__()
        self.normalisers = Preprocessing(task, settings)
        self._task = task = replace(task, image_shape=self.normalisers.image_shape)
        self._bfloat16 = settings.bfloat16
        self.body = build_body(task, settings) if body is None else body
        self.mode = ModeSwitch(self.body)
        self._own_memory: int = getattr(self.body, "memory_size", 0)
        self._takes_parts = _arguments(self.body) == 1 + bool(self._own_memory)
        if self._own_memory and settings.has_lstm:
            raise InputError(f"--lstm: {settings.model} has a memory of its own")
        with torch.no_grad():
            blanks = [torch.zeros(2, *task.image_shape), torch.zeros(2, task.vector_size)]
            states = self.encode(blanks, memory=torch.zeros(2, self._own_memory))
        self.shape = tuple((states[0] if self._own_memory else states).shape[1:])
        if len(self.shape) not in (1, 3):
            raise InputError(f"--model: {settings.model} must return [N, C] or [N, C, H, W], not {self.shape}")
        self.lstm = nn.LSTMCell(math.prod(self.shape), settings.lstm_dim) if settings.has_lstm else None
        self.shape = (settings.lstm_dim,) if self.lstm else self.shape
        self._memory_size = 2 * settings.lstm_dim if self.lstm else self._own_memory
        self.is_recurrent = self._memory_size > 0

    @property
    def constant_planes(self) -> int:
        """How many of a state's last planes only repeat the observed vector."""
        return self._task.vector_size if type(self.body) is CNN and len(self.shape) == 3 else 0

    def blank_memory(self, count: int, device: torch.device) -> Tensor:
        return torch.zeros(count, self._memory_size, device=device)

    def forward(
        self, observation: Observation, memory: Tensor, is_learning: bool | None = False
    ) -> tuple[Tensor, Tensor]:
        """One step, by default of acting: the states [N, …] and the next memory."""
        encoded = self.encode(self.inputs(observation), is_learning, memory)
        return encoded if self._own_memory else self._remember(encoded, memory)

    def unroll(self, rollout: Rollout, wanted: Tensor) -> tuple[Tensor, Tensor]:
        """The states of the observations that `wanted` [T + 1, N] marks, and the next rollout's memory."""
        if not self.is_recurrent:
            return self.perceive(rollout.observations_at(*wanted.nonzero(as_tuple=True))), rollout.memory
        # An LSTM's inputs do not depend on the memory, so one pass gives them all.
        every = rollout.observations.map(lambda part: part.flatten(0, 1))
        percepts = self.perceive(every).chunk(len(wanted)) if self.lstm else ()
        memory, states = rollout.memory, []
        for time in range(len(wanted)):
            state, after = (
                self._remember(percepts[time], memory) if percepts else self(rollout.observations[time], memory, None)
            )
            states.append(state)
            if time < len(rollout.valid):
                memory = after * rollout.valid[time, :, None]
        return torch.stack(states)[wanted], memory

    def perceive(self, observation: Observation) -> Tensor:
        """The body's output, which without a memory is the state."""
        return self.encode(self.inputs(observation))

    def inputs(self, observation: Observation) -> list[Tensor]:
        # A CNN reorders the pixels, which is quicker once they are small.
        is_low = self._bfloat16 and self.training and isinstance(self.body, CNN)
        return self.normalisers(observation, training_precision(is_low, observation.image.device))

    def encode(self, inputs: list[Tensor], is_learning: bool | None = None, memory: Tensor | None = None) -> Any:
        """The body's output for preprocessed `inputs`. By default it is learning if a gradient can follow."""
        if is_learning is None:
            is_learning = torch.is_grad_enabled() and any(weight.requires_grad for weight in self.body.parameters())
        self.mode.set(is_learning and self.training and len(inputs[1]) > 1)  # One row has no batch statistics.
        arguments = [self._task.structured(*inputs)] if self._takes_parts else inputs
        if self._own_memory:
            return self.body(*arguments, memory)
        if not (self._bfloat16 and self.training):
            return self.body(*arguments)
        with low_precision(True, inputs[1]):
            return self.body(*arguments).float()

    def _remember(self, percept: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        if self.lstm is None:
            return percept, memory
        hidden, cell = self.lstm(features(percept), memory.chunk(2, 1))
        return hidden, torch.cat([hidden, cell], 1)


def _arguments(body: nn.Module) -> int:
    parameters = inspect.signature(body.forward).parameters.values()
    positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return len(positional)
