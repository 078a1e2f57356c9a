"""A trained policy for one environment at a time, in that environment's own terms."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from worker.algorithms.base import Policy
from worker.algorithms.parts.action_values import ActionValuePolicy
from worker.common.errors import BrokenEnvironment, InputError
from worker.envs.batch import observer_of
from worker.envs.conforming import conformer
from worker.envs.observer import Observer
from worker.evaluation.scoring import restore_policy
from worker.rollouts import Observation
from worker.run.checkpoints import Checkpoint


class SinglePolicy(nn.Module):
    """From one observation, with tensors for its arrays, to the environment's action. All of it is torch."""

    def __init__(self, network: Policy, observer: Observer) -> None:
        super().__init__()
        self.network = network
        self._observer = observer
        self.needs_mask = observer.mask_source in ("info", "method")

    def observe(self, observation: Any, action_mask: Tensor | None) -> Observation:
        batch = map_parts(lambda part: part[None], observation)
        return Observation(*self._observer(batch, 1, None if action_mask is None else action_mask[None]))

    def forward(self, observation: Any, *rest: Tensor) -> Any:
        """After the observation come the memory, if the policy has one, and then a mask, if it `needs_mask`.

        The result is the action and, with a memory, the next one.
        """
        is_recurrent = self.network.encoder.is_recurrent
        seen = self.observe(observation, rest[-1] if self.needs_mask else None)
        actions, memory = self.network(seen, rest[0][None] if is_recurrent else torch.zeros(1, 0))
        action = map_parts(lambda part: part[0], self.network.task.actions.decode(actions, torch))
        return (action, memory[0]) if is_recurrent else action


class Agent:
    """Call it with an observation to get the greedy action, and `reset` it when an episode starts."""

    def __init__(self, checkpoint: Checkpoint, warning: str | None = None) -> None:
        """`warning` says why this is not the checkpoint that was asked for."""
        self.warning = warning
        self.step = checkpoint.snapshot.progress.step
        self.network = restore_policy(checkpoint, torch.device("cpu"))
        observer = observer_of(self.network.settings, torch)
        self.observation_space, self.action_space = observer.observation_space, observer.task.action_space
        self.module = SinglePolicy(self.network, observer)
        self._conform = conformer(self.observation_space)
        self.reset()

    def reset(self) -> None:
        self.memory = self.network.encoder.blank_memory(1, torch.device("cpu"))[0]

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        """A policy that was trained with masks needs each one, unless it is part of the observation."""
        result = self.module(*self.inputs(observation, action_mask))
        if self.network.encoder.is_recurrent:
            result, self.memory = result
        return _in_numpy(self.action_space, result)

    def inputs(self, observation: Any, action_mask: Any) -> tuple[Any, ...]:
        """For the `module`."""
        memory = [self.memory] if self.network.encoder.is_recurrent else []
        return self._as_tensors(observation), *memory, *([self._mask(action_mask)] if self.module.needs_mask else [])

    def intentions(self, observation: Any) -> tuple[list[float], list[int]]:
        """Each action's value and the planned actions, where the policy has them. The memory stays as it is."""
        if not isinstance(self.network, ActionValuePolicy) or self.network.task.is_masked:
            return [], []
        state, _ = self.network.encoder(self.module.observe(self._as_tensors(observation), None), self.memory[None])
        return self.network.action_values(state)[0].tolist(), self.network.intended_options(state)

    def _as_tensors(self, observation: Any) -> Any:
        try:
            return as_tensors(self._conform(observation))
        except BrokenEnvironment as error:
            raise InputError(f"the environment {error}") from None

    def _mask(self, action_mask: Any) -> Tensor:
        layout = self.network.task.actions
        if action_mask is None:
            warnings.warn(
                "Without policy(observation, action_mask), this policy may take illegal actions.", stacklevel=4
            )
            return torch.ones(sum(layout.sizes), dtype=torch.bool)
        try:
            return torch.from_numpy(layout.flat_mask(action_mask))
        except ValueError as error:
            raise InputError(f"action_mask: {error}") from None


def as_tensors(observation: Any) -> Any:
    return map_parts(lambda part: torch.from_numpy(np.array(part)), observation)


def map_parts(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: map_parts(function, part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map_parts(function, part) for part in value)
    return function(value)


def _in_numpy(space: Any, action: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _in_numpy(part, action[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_in_numpy, space, action))
    return action.item() if isinstance(space, spaces.Discrete) else action.numpy()
