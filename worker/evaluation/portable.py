"""A policy in its environment's own terms, all in torch, so that it can be exported."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NoReturn

import torch
from torch import Tensor, nn
from torch.distributions import AffineTransform, Categorical, Distribution, Independent, Normal, TransformedDistribution

from worker.algorithms.base import Policy
from worker.common.errors import InputError
from worker.common.nested import map_parts, parts_of
from worker.envs.observer import Observer
from worker.nets.distributions import Compound, Gaussian
from worker.rollouts import Observation

Output = Literal["probabilities", "value", "q_values"]


class PortablePolicy(nn.Module):
    """From observations, with tensors for their arrays, to the environment's actions."""

    def __init__(
        self,
        network: Policy,
        observer: Observer,
        is_batched: bool = False,
        samples: bool = False,
        outputs: Sequence[Output] = (),
    ) -> None:
        """The last three say what `forward` takes and gives."""
        super().__init__()
        self.network, self.observer = network, observer
        self.is_batched, self.samples, self.outputs = is_batched, samples, outputs
        self.needs_mask = observer.mask_source in ("info", "method")
        normaliser = network.reward_normaliser
        self.reward_unit = ((normaliser and normaliser.scale()) or 1.0) / network.settings.reward_scale

    def forward(self, observation: Any, *rest: Tensor) -> Any:
        """After the observation come the memory, if the policy has one, and then a mask, if it `needs_mask`.

        The result is the action, the next memory if there is one, and any further `outputs`.
        """
        if not self.is_batched:
            observation, rest = map_parts(_batch_of_one, (observation, rest))
        seen, is_recurrent = self.observe(observation, rest[-1] if self.needs_mask else None), self.is_recurrent
        memory = rest[0] if is_recurrent else seen.vector[:, :0]
        action, next_memory = self.act(seen, memory, self.samples)
        results = action, *[next_memory] * is_recurrent, *(getattr(self, name)(seen, memory) for name in self.outputs)
        results = results if self.is_batched else map_parts(lambda part: part[0], results)
        return results if len(results) > 1 else results[0]

    @property
    def is_recurrent(self) -> bool:
        return self.network.encoder.is_recurrent

    def observe(self, observations: Any, masks: Tensor | None) -> Observation:
        """This method and those below take batches."""
        return Observation(*self.observer(observations, len(parts_of(observations)[0]), masks))

    def act(self, seen: Observation, memory: Tensor, samples: bool) -> tuple[Any, Tensor]:
        actions, memory = self.network(seen, memory, samples)
        return self.network.task.actions.decode(actions, torch), memory

    def distribution(self, seen: Observation, memory: Tensor) -> Distribution:
        """Continuous actions are one flat vector in the environment's units, before any is clipped to its bounds."""
        own = self.network.distribution_at(seen, self._states(seen, memory)) or self._lacks("probabilities")
        if (layout := self.network.task.actions).choices:
            return own
        centres, half_ranges = torch.tensor(layout.centres).float(), torch.tensor(layout.half_ranges).float()
        if isinstance(own, Gaussian):
            return Independent(Normal(centres + half_ranges * own.mean, half_ranges * own.stddev), 1)
        return TransformedDistribution(own, AffineTransform(centres, half_ranges, event_dim=1))

    def probabilities(self, seen: Observation, memory: Tensor) -> Tensor:
        own = self.distribution(seen, memory)
        if isinstance(own, Compound):
            return torch.cat([own.probs[:, at, :size] for at, size in enumerate(self.network.task.actions.sizes)], 1)
        if not isinstance(own, Categorical):
            raise InputError("continuous actions have no table of probabilities. Use policy.distribution(observation).")
        return self._by_choice(own.probs)

    def value(self, seen: Observation, memory: Tensor) -> Tensor:
        values = self.network.value_at(seen, self._states(seen, memory))
        return self._lacks("values") if values is None else self.reward_unit * values

    def q_values(self, seen: Observation, memory: Tensor, actions: Any = None) -> Tensor:
        """Of every discrete action, with −∞ for an illegal one, or of the continuous `actions`, by default its own."""
        task, states = self.network.task, self._states(seen, memory)
        legal = task.legal(seen.vector)
        if actions is not None:
            if task.actions.choices:
                raise InputError("discrete actions all get their Q-value at once. Leave out the action.")
            actions = torch.from_numpy(task.actions.encode(map_parts(Tensor.numpy, actions)))
        elif not task.actions.choices:
            actions = self.network.greedy_among(states, legal)
        if (values := self.network.q_values_at(seen, states, actions)) is None:
            self._lacks("Q-values")
        return self._by_choice(self.reward_unit * (values if legal is None else values.masked_fill(~legal, -math.inf)))

    def _states(self, seen: Observation, memory: Tensor) -> Tensor:
        return self.network.encoder(seen, memory)[0]

    def _by_choice(self, table: Tensor) -> Tensor:
        """Where the network joins several choices into one, each gets its axis back."""
        layout = self.network.task.actions
        return table.unflatten(1, layout.sizes) if layout.flattened else table

    def _lacks(self, what: str) -> NoReturn:
        raise InputError(f"the policy of {self.network.settings.alg} has no {what}")


def _batch_of_one(part: Tensor) -> Tensor:
    """An exported program could take a whole batch for one observation, but `permute` counts the axes."""
    return part[None].permute(*range(part.ndim + 1))
