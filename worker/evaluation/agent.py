"""A trained policy to call and to study, with one observation or a batch, as NumPy has them."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.distributions import Distribution

from worker.algorithms.base import Policy
from worker.algorithms.parts.action_values import ActionValuePolicy
from worker.algorithms.vpn.planner import Planner, WeighedAction
from worker.common.errors import BrokenEnvironment, InputError
from worker.common.nested import map_parts, parts_of
from worker.envs.batch import observer_of
from worker.envs.conforming import Conform, conformer
from worker.envs.observer import Observer
from worker.evaluation.batches import rows_of, stacked
from worker.evaluation.members import member_for, require_one_policy
from worker.evaluation.portable import PortablePolicy
from worker.evaluation.scoring import restore_policy
from worker.rollouts import Observation
from worker.run.checkpoints import Checkpoint
from worker.training.devices import threads_as_asked


class Agent:
    """Call it with an observation to get the greedy action, and `reset` it when an episode starts.

    Only a call moves a memory on. So ask for probabilities and values before the action, and not after it.
    """

    takes_batches = True
    """Without that, a stray axis of length 1 is forgiven, as it is in training."""

    @threads_as_asked()
    def __init__(self, checkpoint: Checkpoint, warning: str | None = None) -> None:
        """`warning` says why this is not the checkpoint that was asked for."""
        self.warning = warning
        self.step = checkpoint.snapshot.progress.step
        network = restore_policy(checkpoint, torch.device("cpu"))
        self._wrap(network, observer_of(network.settings, torch))

    def __getitem__(self, agent: Any) -> Self:
        """With several agents, the policy of one or of a role, which keeps a memory of its own."""
        if agent not in self._by_agent:
            own = copy.copy(self)
            own._wrap(*member_for(agent, self.network, self.module.observer))
            self._by_agent[agent] = own
        return self._by_agent[agent]

    __iter__ = None  # Python would count through `__getitem__` for ever.

    def _wrap(self, network: Policy, observer: Observer) -> None:
        self.network, self._by_agent = network, dict[Any, Self]()
        self.observation_space, self.action_space = observer.observation_space, observer.task.action_space
        self.module = PortablePolicy(self.network, observer)
        self._conform = conformer(self.observation_space)
        self.reset()

    def reset(self, ended: Any = None) -> None:
        """Clears the memory, or only that of a batch's rows for which `ended` is true."""
        for own in self._by_agent.values():
            own.reset(ended)
        if ended is None:
            self.memory, self._rows = self.network.encoder.blank_memory(1, torch.device("cpu"))[0], 0
        elif self._rows:
            if (flags := np.atleast_1d(ended)).dtype != bool or flags.shape != (self._rows,):
                raise InputError(f"reset takes one boolean for each of the batch's {self._rows:,} rows")
            self.memory = self.memory.masked_fill(torch.tensor(flags).view(*self.memory.shape[:-1], 1), 0)

    @threads_as_asked()
    def __call__(self, observation: Any, action_mask: Any = None, *, sample: bool = False) -> Any:
        """A policy that was trained with masks needs each one, unless it is part of the observation."""
        seen, memory, is_batch = self._observed(observation, action_mask)
        actions, memory = self.module.act(seen, memory, sample)
        if self.module.is_recurrent:
            self.memory, self._rows = memory if is_batch else memory[0], len(memory)
        return map_parts(Tensor.numpy, actions) if is_batch else _first(self.action_space, actions)

    @threads_as_asked()
    def probabilities(self, observation: Any, action_mask: Any = None) -> np.ndarray:
        """Of each discrete action, or of each choice's options in turn."""
        seen, memory, is_batch = self._observed(observation, action_mask)
        return _in_numpy(self.module.probabilities(seen, memory), is_batch)

    @threads_as_asked()
    def distribution(self, observation: Any, action_mask: Any = None) -> Distribution:
        """That of its samples. One observation gives a batch of one."""
        return self.module.distribution(*self._observed(observation, action_mask)[:2])

    @threads_as_asked()
    def value(self, observation: Any, action_mask: Any = None) -> Any:
        """The discounted return that it expects, in the environment's own unit."""
        seen, memory, is_batch = self._observed(observation, action_mask)
        return _in_numpy(self.module.value(seen, memory), is_batch)

    @threads_as_asked()
    def q_values(self, observation: Any, action_mask: Any = None, *, action: Any = None) -> Any:
        """Of each discrete action, or of one continuous `action` for each observation, by default the greedy one."""
        seen, memory, is_batch = self._observed(observation, action_mask)
        if action is not None:
            action, _ = self._batch(self.action_space, conformer(self.action_space, "action"), action)
            if (count := len(parts_of(action)[0])) != len(seen):
                raise InputError(f"{len(seen):,} observations need as many actions, not {count:,}")
        return _in_numpy(self.module.q_values(seen, memory, action), is_batch)

    def inputs(self, observation: Any, action_mask: Any) -> tuple[Any, ...]:
        """For a `PortablePolicy` that takes one observation, or a batch if this is one."""
        observations, memory, masks, is_batch = self._tensors(observation, action_mask)
        inputs = observations, *[memory] * self.module.is_recurrent, *[masks] * self.module.needs_mask
        return inputs if is_batch else map_parts(lambda part: part[0], inputs)

    @threads_as_asked()
    def intentions(self, observation: Any, action_mask: Any = None) -> tuple[list[float], list[WeighedAction]]:
        """Each action's value and the actions that a search weighs, where the policy has them, in the environment's
        own unit. The memory stays as it is."""
        if not isinstance(network := self.network, ActionValuePolicy):
            return [], []
        seen, memory, _ = self._observed(observation, action_mask)
        weighed = []
        if isinstance(network, Planner):
            weighed = network.weighed_actions(network.encoder(seen, memory)[0], network.task.legal(seen.vector))
        values = self.module.q_values(seen, memory).flatten().tolist()
        return values, [each.in_unit(self.module.reward_unit) for each in weighed]

    def _observed(self, observation: Any, action_mask: Any) -> tuple[Observation, Tensor, bool]:
        observations, memory, masks, is_batch = self._tensors(observation, action_mask)
        return self.module.observe(observations, masks), memory, is_batch

    def _tensors(self, observation: Any, action_mask: Any) -> tuple[Any, Tensor, Tensor | None, bool]:
        """The observations, the memory and the masks as batches, and whether they came as one."""
        require_one_policy(self.network.task, "policy[{!r}](observation)")
        observations, is_batch = self._batch(self.observation_space, self._conform, observation)
        count = len(parts_of(observations)[0])
        if self._rows not in (0, count):
            raise InputError(f"the memory is that of {self._rows:,} episodes, not {count:,}. Call reset() first.")
        masks = self._masks(action_mask, count, is_batch) if self.module.needs_mask else None
        return observations, self.memory.expand(count, -1).contiguous(), masks, is_batch

    def _batch(self, space: gym.Space, conform: Conform, value: Any) -> tuple[Any, bool]:
        if (rows := rows_of(space, value) if self.takes_batches else None) is not None and not rows:
            raise InputError("the batch is empty")
        try:
            return stacked([conform(row) for row in rows or [value]]), rows is not None
        except BrokenEnvironment as error:
            raise InputError(f"the environment {error} A batch has one more axis, in front.") from None

    def _masks(self, masks: Any, count: int, is_batch: bool) -> Tensor:
        layout = self.network.task.actions
        if masks is None:
            warnings.warn(
                "Without policy(observation, action_mask), this policy may take illegal actions.", stacklevel=6
            )
            return torch.ones(count, sum(layout.sizes), dtype=torch.bool)
        try:
            if not is_batch or isinstance(masks, tuple | Mapping):
                return torch.from_numpy(layout.flat_mask(masks, (count,)))
            if len(masks) != count:
                raise ValueError(f"{count:,} observations need as many masks, not {len(masks):,}")
            return stacked([layout.flat_mask(mask) for mask in masks])
        except ValueError as error:
            raise InputError(f"action_mask: {error}") from None


def _in_numpy(results: Tensor, is_batch: bool) -> Any:
    return results.numpy() if is_batch else results[0].numpy() if results.ndim > 1 else results.item()


def _first(space: Any, actions: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _first(part, actions[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_first, space, actions))
    return actions.item() if isinstance(space, spaces.Discrete) else actions[0].numpy()
