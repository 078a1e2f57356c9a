"""What an algorithm provides: a `Policy` that acts, and a `Learner` that computes losses, or else `Rounds`."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from ps.messages import Follower, Progress
from worker.actor import Actor
from worker.algorithms.catalogue import ALGORITHMS, spec_of, spec_of_class
from worker.algorithms.user_options import OptionsClass
from worker.common.errors import InputError
from worker.common.imports import import_object
from worker.envs.task import Task
from worker.nets.encoder import Encoder
from worker.nets.modes import learn_only_with_gradients
from worker.nets.reward_normaliser import RewardNormaliser
from worker.rollouts import Observation, Rollout
from worker.settings import Settings
from worker.training.update_rules import ParameterGroup, UpdateRules


class Policy(nn.Module, ABC):
    """All of an algorithm's networks. Evaluation needs nothing else."""

    def __init__(self, task: Task, settings: Settings, body: nn.Module | None = None) -> None:
        """`body` takes the place of the one that --model names."""
        super().__init__()
        self.task = task
        self.settings = settings
        self.encoder = Encoder(task, settings, body)
        self.reward_normaliser = RewardNormaliser(self.horizon_of_rewards()) if settings.normalize_rewards else None

    def horizon_of_rewards(self) -> float:
        """The discount of the returns whose spread becomes the rewards' unit."""
        return self.settings.gamma

    @abstractmethod
    def greedy(self, states: Tensor) -> Tensor:
        """The best actions for encoded states."""

    def greedy_among(self, states: Tensor, legal: Tensor | None) -> Tensor:
        """A policy that knows nothing of masks takes the first `legal` action where its own is not."""
        actions = self.greedy(states)
        return (
            actions if legal is None else actions.where(legal.gather(1, actions[:, None])[:, 0], legal.int().argmax(1))
        )

    def sample_among(self, states: Tensor, legal: Tensor | None) -> Tensor:
        raise InputError(f"--sample: the policy of {self.settings.alg} is not stochastic")

    @property
    def can_sample(self) -> bool:
        return type(self).sample_among is not Policy.sample_among

    def distribution_at(self, observation: Observation, states: Tensor) -> Distribution | None:
        """Of the network's actions, as `sample_among` draws them.

        This method and the next two are for studying a policy, and give None where it has no such thing. `states` are
        what the encoder made of the `observation`. Values are in the unit of the rewards that it learned from.
        """
        return None

    def q_values_at(self, observation: Observation, states: Tensor, actions: Tensor | None = None) -> Tensor | None:
        """[N, A] for every discrete action, or [N] for the continuous `actions`, which are then always given."""
        return None

    def value_at(self, observation: Observation, states: Tensor) -> Tensor | None:
        """[N]. By default, the Q-value of the greedy action."""
        actions = self.greedy_among(states, self.task.legal(observation.vector))
        if not self.task.is_discrete:
            return self.q_values_at(observation, states, actions)
        values = self.q_values_at(observation, states)
        return None if values is None else values.gather(1, actions[:, None])[:, 0]

    def forward(self, observation: Observation, memory: Tensor, samples: bool = False) -> tuple[Tensor, Tensor]:
        states, memory = self.encoder(observation, memory)
        choose = self.sample_among if samples else self.greedy_among
        return choose(states, self.task.legal(observation.vector)), memory

    def absorb_rewards(self, rollout: Rollout) -> None:
        """Pass every rollout of one actor, in order."""
        if self.reward_normaliser:
            self.reward_normaliser.absorb(rollout, self.settings.num_workers)

    def with_scaled_rewards(self, rollout: Rollout) -> Rollout:
        return rollout._replace(rewards=self.reward_normaliser(rollout.rewards)) if self.reward_normaliser else rollout

    def replayed_rewards(self, rewards: Tensor) -> Tensor:
        normaliser = self.reward_normaliser
        return normaliser(normaliser.with_glitches_tamed(rewards)) if normaliser else rewards

    def infer(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """For an algorithm that searches: the network's work on a batch, which an evaluator may do instead."""
        raise NotImplementedError

    @torch.no_grad()
    def infer_from_host(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        device = next(self.parameters()).device
        return tuple(output.cpu() for output in self.infer(*(part.to(device) for part in inputs)))


@dataclass(frozen=True)
class Update:
    loss: Tensor | None
    """None only reports the steps."""
    steps: int
    """Global steps that were consumed."""
    metrics: Mapping[str, Tensor | float]
    """Scalars for TensorBoard."""
    td_errors: Tensor | None = None
    """One for each transition of a replayed batch, from which priorities follow."""
    known_gradient: tuple[Tensor, Tensor] | None = None
    """A loss and its flat gradient, which spares a backward pass. The next loss may overwrite it."""

    def plus(self, **terms: Tensor) -> "Update":
        """With further terms in the loss. Each gets a curve under loss/."""
        assert self.loss is not None
        curves = {f"loss/{name}": term for name, term in terms.items()}
        return replace(self, loss=sum(terms.values(), self.loss)).with_metrics(curves)

    def with_metrics(self, more: Mapping[str, Tensor | float]) -> "Update":
        return Update(self.loss, self.steps, {**self.metrics, **more}, self.td_errors)

    def with_means(self, **per_step: Tensor) -> "Update":
        """Each becomes a curve under train/, unless the rollout had no step to take it from."""
        return self.with_metrics({f"train/{name}": own.detach().mean() for name, own in per_step.items() if len(own)})

    def scalars(self) -> dict[str, float]:
        """Those on a GPU come in one copy, since each copy waits for it."""
        values = dict(self.metrics)
        if on_gpu := {name: value for name, value in values.items() if isinstance(value, Tensor) and value.is_cuda}:
            joined = torch.stack([value.detach().reshape(()) for value in on_gpu.values()])
            values.update(zip(on_gpu, joined.tolist(), strict=True))
        return {name: value.item() if isinstance(value, Tensor) else float(value) for name, value in values.items()}


def weighted_sum(losses: Mapping[str, Tensor], steps: int, **weights: float) -> Update:
    """Each loss counts once unless it has a weight, and gets a curve of its own."""
    first, *rest = (weights[name] * loss if name in weights else loss for name, loss in losses.items())
    return Update(sum(rest, first), steps, {f"loss/{name}": loss for name, loss in losses.items()})


P = TypeVar("P", bound=Policy)


class Algorithm(ABC, Generic[P]):
    make_policy: Callable[[Task, Settings], Policy]
    """Usually the policy's class."""
    Options: ClassVar[Any]
    """A dataclass. A subclass's own adds to those of its bases."""
    takes_gradients: ClassVar[bool] = True

    def __init__(self, policy: P) -> None:
        self.policy = policy
        self.settings = policy.settings
        self.options: Any = options_of(policy.settings)

    @staticmethod
    def target_rule(settings: Settings) -> Follower | None:
        """How the servers make a target network follow the weights, if there is one."""
        return None

    @staticmethod
    def parameter_groups(policy: Any) -> Sequence[ParameterGroup]:
        """The parts of the policy that have an optimiser of their own. The rest has the run's."""
        return ()


class Learner(Algorithm[P]):
    """Between calls of `update`, the worker writes fresh weights into `policy` and `target`."""

    def __init__(self, policy: P, target: P, make_actor: Callable[[str], Actor]) -> None:
        """`make_actor` gives a new batch of environments, seeded by the name that it is passed."""
        super().__init__(policy)
        self.target = target
        self.actor = make_actor("training")

    @abstractmethod
    def update(self, progress: Progress) -> Update:
        """The next loss, usually that of one new rollout."""


def algorithm_class(settings: Settings) -> Any:
    found = import_object(spec_of(settings).path if settings.alg in ALGORITHMS else settings.alg, settings.directory)
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise InputError(
            f"--alg: {settings.alg} is not a subclass of worker.algorithms.base.Learner, or of a built-in one"
        )
    return found


def base_of(algorithm: type) -> str:
    """The name of the nearest built-in algorithm that it extends, if any."""
    return spec_of_class(algorithm).path.partition(":")[2]


def options_of(settings: Settings) -> Any:
    """What the algorithm has as `options`, for its policy and its `target_rule`."""
    return OptionsClass(algorithm_class(settings)).build(settings.options, settings.alg_arg)


def build_policy(task: Task, settings: Settings) -> Policy:
    if task.groups:
        team = pkgutil.resolve_name("worker.algorithms.parts.team:Team")  # It extends classes of this module.
        return team(task, settings, [build_policy(group.task, settings) for group in task.groups])
    policy = algorithm_class(settings).make_policy(task, settings)
    if policy.encoder.is_recurrent and not spec_of(settings).is_recurrent:
        raise InputError(
            f"--model: {settings.alg} learns from single steps, so it cannot train an encoder with a memory"
        )
    _check_greedy_is_heeded(type(policy))
    in_encoders = {part for each in policy.modules() if isinstance(each, Encoder) for part in each.modules()}
    for layer in set(policy.modules()) - in_encoders:
        learn_only_with_gradients(layer)
    return policy


def _check_greedy_is_heeded(network: type) -> None:
    nearest = next(base for base in network.__mro__ if vars(base).keys() & {"greedy", "greedy_among"})
    chooser = next(base for base in network.__mro__ if "greedy_among" in vars(base))
    if chooser not in (nearest, Policy) and chooser.__module__.startswith("worker."):
        raise InputError(
            f"--alg: {nearest.__name__} must override `greedy_among(states, legal)`, and not only `greedy`"
        )


def update_rules_of(policy: Policy) -> UpdateRules:
    """A subclass keeps the groups of the built-in algorithm, unless it has put any of their weights into its own."""
    groups = list(algorithm_class(policy.settings).parameter_groups(policy))
    if policy.settings.base_alg and not policy.task.groups:
        claimed = {weight for group in groups for weight in group.parameters}
        inherited = pkgutil.resolve_name(spec_of(policy.settings).path).parameter_groups(policy)
        groups += [group for group in inherited if claimed.isdisjoint(group.parameters)]
    return UpdateRules(policy.settings, policy, groups)
