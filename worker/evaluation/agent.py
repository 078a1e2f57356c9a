"""A trained policy for one environment at a time, in that environment's own terms."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from worker.algorithms.base import Policy
from worker.algorithms.parts.action_values import ActionValuePolicy
from worker.envs.batch import spaces_of
from worker.envs.task import Observer
from worker.evaluation.scoring import restore_policy
from worker.rollouts import Observation
from worker.run.checkpoints import Checkpoint


class SinglePolicy(nn.Module):
    """From one observation, with tensors for its arrays, to the environment's action. All of it is torch."""

    def __init__(self, network: Policy, observer: Observer) -> None:
        super().__init__()
        self.network = network
        self._observer = observer

    def encode(self, observation: Any, memory: Tensor) -> tuple[Tensor, Tensor]:
        batch = _map_parts(lambda part: part[None], observation)
        states, memory = self.network.encoder(Observation(*self._observer(batch, 1)), memory[None])
        return states, memory[0]

    def forward(self, observation: Any, memory: Tensor | None = None) -> Any:
        """The action and, if a memory was passed, the next one."""
        states, next_memory = self.encode(observation, torch.zeros(0) if memory is None else memory)
        action = self.network.task.env_actions(self.network.greedy(states), torch)[0]
        return action if memory is None else (action, next_memory)


class Agent:
    """Call it with an observation to get the greedy action, and `reset` it when an episode starts."""

    def __init__(self, checkpoint: Checkpoint, warning: str | None = None) -> None:
        """`warning` says why this is not the checkpoint that was asked for."""
        self.warning = warning
        self.step = checkpoint.snapshot.progress.step
        self.network = restore_policy(checkpoint, torch.device("cpu"))
        self.observation_space, self.action_space = spaces_of(checkpoint.settings)
        self.module = SinglePolicy(self.network, Observer(self.observation_space, self.action_space, torch))
        self.reset()

    def reset(self) -> None:
        self.memory = self.network.encoder.blank_memory(1, torch.device("cpu"))[0]

    def __call__(self, observation: Any) -> Any:
        action, self.memory = self.module(as_tensors(observation), self.memory)
        return action.item() if self.network.task.is_discrete else action.numpy()

    def intentions(self, observation: Any) -> tuple[list[float], list[int]]:
        """Each action's value and the planned actions, where the policy has them. The memory stays as it is."""
        if not isinstance(self.network, ActionValuePolicy):
            return [], []
        state, _ = self.module.encode(as_tensors(observation), self.memory)
        return self.network.action_values(state)[0].tolist(), self.network.intended_options(state)


def as_tensors(observation: Any) -> Any:
    return _map_parts(lambda part: torch.from_numpy(np.array(part)), observation)


def _map_parts(function: Callable[[Any], Tensor], observation: Any) -> Any:
    if isinstance(observation, dict):
        return {key: _map_parts(function, part) for key, part in observation.items()}
    if isinstance(observation, tuple):
        return tuple(_map_parts(function, part) for part in observation)
    return function(observation)
