"""A policy for each group of agents, behind the interface of one actor-critic.

Each row of a batch goes to its group's networks. The group's number leads an observation's vector, and ends a state
and an output, which are padded to the widest group's.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.nn.functional import pad

from worker.algorithms.parts.actor_critic import ActorCritic
from worker.envs.task import Group, Task
from worker.nets.distributions import among, sample_of
from worker.nets.encoder import Encoder
from worker.nets.layers import features
from worker.nets.preprocessing import Preprocessing, Sums
from worker.rollouts import Observation, Rollout
from worker.settings import Settings


class Routes:
    """The rows of each group that a batch holds."""

    def __init__(self, numbers: Tensor) -> None:
        self.numbers = numbers
        # An empty batch still needs one group to give it its shapes.
        self.rows = {int(each): (numbers == each).nonzero()[:, 0] for each in numbers.unique().tolist() or [0]}
        self._order = torch.cat(list(self.rows.values())).argsort()

    def merged(self, parts: Sequence[Tensor], width: int | None = None) -> Tensor:
        """From each group's rows to the batch's, padded to that width."""
        return torch.cat([part if width is None else pad(part, (0, width - part.shape[1])) for part in parts])[
            self._order
        ]

    def numbered(self, parts: Sequence[Tensor], width: int) -> Tensor:
        merged = self.merged(parts, width)
        return torch.cat([merged, self.numbers[:, None].to(merged)], 1)


def own_observation(group: Group, observation: Observation) -> Observation:
    """Without the padding."""
    channels, height, width = group.task.image_shape
    image = observation.image[..., :channels, :height, :width]
    return Observation(image, observation.vector[..., 1 : 1 + group.task.vector_size + group.task.mask_size])


def _own_rows(group: Group, rollout: Rollout, rows: Tensor) -> Rollout:
    seen = own_observation(group, rollout.observations[:, rows])
    return Rollout(rollout.memory[rows], seen.image, seen.vector, *(column[:, rows] for column in rollout[3:]))


def _placed(values: Tensor, columns: Sequence[int], width: int) -> Tensor:
    return values.new_zeros(len(values), width).index_copy(1, torch.tensor(columns, device=values.device), values)


class TeamNormalisers(Preprocessing):
    """Only for keeping the groups' statistics. Each encoder preprocesses its own observations."""

    def __init__(self, groups: Sequence[Group], encoders: Sequence[Encoder]) -> None:
        nn.Module.__init__(self)
        self._groups, self._by_group = groups, [encoder.normalisers for encoder in encoders]
        self.each = [normaliser for own in self._by_group for normaliser in own.each]

    def absorb(self, observation: Observation) -> None:
        """It sets no origin, since several workers may each be the first to meet a role that comes late."""
        for normalisers, own in self._split(observation):
            if len(own):
                normalisers.add(normalisers.sums(own))

    def sums(self, observation: Observation) -> Sums:
        return [part for normalisers, own in self._split(observation) for part in normalisers.sums(own)]

    def _split(self, observation: Observation) -> Iterator[tuple[Preprocessing, Observation]]:
        for number, (group, normalisers) in enumerate(zip(self._groups, self._by_group, strict=True)):
            yield normalisers, own_observation(group, observation[observation.vector[:, 0] == number])


class TeamEncoder(nn.Module):
    def __init__(self, groups: Sequence[Group], encoders: Sequence[Any]) -> None:
        super().__init__()
        self._groups, self.each = groups, nn.ModuleList(encoders)
        self.normalisers = TeamNormalisers(groups, encoders)
        self.is_recurrent = encoders[0].is_recurrent
        self.widths = [torch.Size(encoder.shape).numel() for encoder in encoders]
        self._memories = [encoder.blank_memory(0, None).shape[1] for encoder in encoders]

    def blank_memory(self, count: int, device: torch.device) -> Tensor:
        return torch.zeros(count, max(self._memories), device=device)

    def forward(self, observation: Observation, memory: Tensor) -> tuple[Tensor, Tensor]:
        routes = Routes(observation.vector[:, 0])
        results = [
            self.each[n](own_observation(self._groups[n], observation[rows]), memory[rows, : self._memories[n]])
            for n, rows in routes.rows.items()
        ]
        return self._joined(results, routes, routes)

    def unroll(self, rollout: Rollout, wanted: Tensor) -> tuple[Tensor, Tensor]:
        columns, results = Routes(rollout.vectors[0, :, 0]), []
        routes = Routes(columns.numbers.expand_as(wanted)[wanted])
        for n, rows in columns.rows.items():
            own = _own_rows(self._groups[n], rollout, rows)
            encoder: Any = self.each[n]
            results.append(encoder.unroll(own._replace(memory=own.memory[:, : self._memories[n]]), wanted[:, rows]))
        return self._joined(results, routes, columns)

    def _joined(self, results: list[tuple[Tensor, Tensor]], states: Routes, memories: Routes) -> tuple[Tensor, Tensor]:
        return (
            states.numbered([features(own) for own, _ in results], max(self.widths)),
            memories.merged([own for _, own in results], max(self._memories)),
        )


class TeamRewards:
    """Each group's rewards have a unit of their own. The last axis of rewards runs over whole environments' agents."""

    def __init__(self, task: Task, each: Sequence[Any]) -> None:
        self._task, self._each = task, each

    def __call__(self, rewards: Tensor) -> Tensor:
        scaled = torch.empty_like(rewards)
        for normaliser, rows in zip(self._each, self._rows(rewards), strict=True):
            scaled[..., rows] = normaliser(rewards[..., rows])
        return scaled

    def scale(self) -> float:
        return max(normaliser.scale() for normaliser in self._each)

    def follow(self, rollout: Rollout) -> Tensor:
        parts = zip(self._each, self._task.groups, self._rows(rollout.rewards), strict=True)
        return torch.stack([normaliser.follow(_own_rows(group, rollout, rows)) for normaliser, group, rows in parts])

    def absorb(self, rollout: Rollout, workers: int) -> None:
        self.add(self.follow(rollout), 1 / workers)

    def add(self, sums: Tensor, share: float = 1.0) -> None:
        for normaliser, own in zip(self._each, sums, strict=True):
            normaliser.add(own, share)

    def _rows(self, rewards: Tensor) -> list[Tensor]:
        seats = torch.tensor(self._task.seats, device=rewards.device)
        return list(Routes(seats.repeat(rewards.shape[-1] // len(seats))).rows.values())


class TeamDistribution(Distribution):
    def __init__(self, task: Task, routes: Routes, parts: Sequence[Distribution]) -> None:
        super().__init__(routes.numbers.shape, validate_args=False)
        self._layout, self._routes = task.actions, routes
        self._parts = [(task.groups[n], rows, part) for (n, rows), part in zip(routes.rows.items(), parts, strict=True)]

    def log_prob(self, value: Tensor) -> Tensor:
        def own(group: Group, actions: Tensor) -> Tensor:
            actions = (actions[:, None] if self._layout.is_single_choice else actions)[:, group.actions]
            return actions[:, 0].long() if group.task.is_discrete else actions

        return self._routes.merged([part.log_prob(own(group, value[rows])) for group, rows, part in self._parts])

    def entropy(self) -> Tensor:
        return self._routes.merged([part.entropy() for *_, part in self._parts])

    @property
    def mode(self) -> Tensor:
        return self._actions(lambda part: part.mode)

    def sample(self, sample_shape: object = ()) -> Tensor:
        return self._actions(sample_of)

    def _actions(self, choose: Callable[[Distribution], Tensor]) -> Tensor:
        if self._layout.is_single_choice:
            return self._routes.merged([choose(part) for *_, part in self._parts])
        width = len(self._layout.choices) + self._layout.numbers
        own = [(group, choose(part).view(len(rows), len(group.actions))) for group, rows, part in self._parts]
        return self._routes.merged([_placed(actions.float(), group.actions, width) for group, actions in own])


class Team(ActorCritic):
    """Its `members` are ordinary policies, which share no weight and no statistic."""

    encoder: Any
    critic_encoder: Any
    reward_normaliser: Any

    def __init__(self, task: Task, settings: Settings, members: Sequence[ActorCritic]) -> None:
        nn.Module.__init__(self)  # It has no networks of its own.
        self.task, self.settings = task, settings
        self.members: Any = nn.ModuleList(members)
        self.encoder = TeamEncoder(task.groups, [member.encoder for member in members])
        critics = [member.critic_encoder for member in members]
        self.critic_encoder = TeamEncoder(task.groups, critics) if all(critics) else None
        rewards = [member.reward_normaliser for member in members]
        self.reward_normaliser = TeamRewards(task, rewards) if all(rewards) else None

    def outputs(self, states: Tensor, legal: Tensor | None = None) -> Tensor:
        routes, own = self._own_states(states)
        return among(self._outputs(routes, [member.outputs(part) for member, part in own]), legal)

    def value(self, critic_states: Tensor) -> Tensor:
        routes, own = self._own_states(critic_states)
        return routes.merged([member.value(part) for member, part in own])

    def outputs_and_values(self, observations: Observation) -> tuple[Tensor, Tensor]:
        routes = Routes(observations.vector[:, 0])
        results = [
            self.members[n].outputs_and_values(own_observation(self.task.groups[n], observations[rows]))
            for n, rows in routes.rows.items()
        ]
        return self._outputs(routes, [own for own, _ in results]), routes.merged([own for _, own in results])

    def distribution_of(self, outputs: Tensor) -> Distribution:
        routes, groups = Routes(outputs[:, -1].detach()), self.task.groups
        parts = [
            self.members[n].distribution_of(outputs[rows][:, groups[n].outputs]) for n, rows in routes.rows.items()
        ]
        return TeamDistribution(self.task, routes, parts)

    def _own_states(self, states: Tensor) -> tuple[Routes, list[tuple[ActorCritic, Tensor]]]:
        routes = Routes(states[:, -1].detach())
        return routes, [(self.members[n], states[rows, : self.encoder.widths[n]]) for n, rows in routes.rows.items()]

    def _outputs(self, routes: Routes, parts: Sequence[Tensor]) -> Tensor:
        groups, width = self.task.groups, self.task.action_size
        return routes.numbered(
            [_placed(own, groups[n].outputs, width) for n, own in zip(routes.rows, parts, strict=True)], width
        )
