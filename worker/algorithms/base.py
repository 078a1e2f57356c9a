"""What an algorithm provides: a `Policy` that acts, and a `Learner` that computes losses, or else `Rounds`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, is_dataclass
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

import torch
from torch import Tensor, nn

from ps.messages import Follower, Progress
from worker.actor import Actor
from worker.common.errors import InputError
from worker.common.imports import import_object
from worker.config.catalogue import spec_of
from worker.config.settings import Settings
from worker.config.user_options import build_options
from worker.envs.task import Task
from worker.nets.encoder import Encoder
from worker.nets.reward_normaliser import RewardNormaliser
from worker.rollouts import Observation, Rollout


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

    def forward(self, observation: Observation, memory: Tensor, samples: bool = False) -> tuple[Tensor, Tensor]:
        states, memory = self.encoder(observation, memory)
        choose = self.sample_among if samples else self.greedy_among
        return choose(states, self.task.legal(observation.vector)), memory

    def absorb_rewards(self, rollout: Rollout) -> None:
        """Pass every rollout of one actor, in order."""
        if self.reward_normaliser:
            self.reward_normaliser.add(self.reward_normaliser.follow(rollout), 1 / self.settings.num_workers)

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

    def with_metrics(self, more: Mapping[str, Tensor | float]) -> "Update":
        return Update(self.loss, self.steps, {**self.metrics, **more})

    def with_means(self, **per_step: Tensor) -> "Update":
        """Each becomes a curve under train/, unless the rollout had no step to take it from."""
        return self.with_metrics({f"train/{name}": own.detach().mean() for name, own in per_step.items() if len(own)})

    def scalars(self) -> dict[str, float]:
        return {name: torch.as_tensor(value).item() for name, value in self.metrics.items()}


def weighted_sum(losses: Mapping[str, Tensor], steps: int, **weights: float) -> Update:
    """Each loss counts once unless it has a weight, and gets a curve of its own."""
    total = torch.stack([weights.get(name, 1.0) * loss for name, loss in losses.items()]).sum()
    return Update(total, steps, {f"loss/{name}": loss for name, loss in losses.items()})


P = TypeVar("P", bound=Policy)


class Algorithm(ABC):
    make_policy: Callable[[Task, Settings], Policy]
    """Usually the policy's class."""
    takes_gradients: ClassVar[bool] = True

    @staticmethod
    def target_rule(settings: Settings) -> Follower | None:
        """How the servers make a target network follow the weights, if there is one."""
        return None


class Learner(Algorithm, Generic[P]):
    """Between calls of `update`, the worker writes fresh weights into `policy` and `target`."""

    def __init__(self, policy: P, target: P, make_actor: Callable[[str], Actor]) -> None:
        """`make_actor` gives a new batch of environments, seeded by the name that it is passed."""
        self.policy = policy
        self.target = target
        self.settings = policy.settings
        self.actor = make_actor("training")

    @cached_property
    def options(self) -> Any:
        """The nested dataclass `Options`, if the class has one, with the values of --alg-arg."""
        return options_of(self.settings)

    @abstractmethod
    def update(self, progress: Progress) -> Update:
        """The next loss, usually that of one new rollout."""


def algorithm_class(settings: Settings) -> Any:
    """A subclass of `Learner`, or of `Rounds`."""
    found = import_object(spec_of(settings.alg).path, settings.directory)
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise InputError(f"--alg: {settings.alg} is not a subclass of worker.algorithms.base.Learner, or of Rounds")
    return found


def options_class(settings: Settings) -> type | None:
    kind = getattr(algorithm_class(settings), "Options", None)
    return kind if isinstance(kind, type) and is_dataclass(kind) else None


def options_of(settings: Settings) -> Any:
    """What the learner has as `options`, for its policy and its `target_rule`."""
    kind = options_class(settings)
    return kind and build_options(kind, settings.alg_arg)


def build_policy(task: Task, settings: Settings) -> Policy:
    return algorithm_class(settings).make_policy(task, settings)
