"""What an algorithm provides: a `Policy` that acts, and a `Learner` that computes losses."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from torch import Tensor, nn

from ps.messages import Progress
from worker.actor import Actor
from worker.catalogue import entry
from worker.envs.task import Task
from worker.errors import InputError
from worker.imports import import_object
from worker.nets.encoder import Encoder
from worker.rollouts import Observation
from worker.settings import Settings


class Policy(nn.Module, ABC):
    """All of an algorithm's networks. Evaluation needs nothing else."""

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__()
        self.task = task
        self.settings = settings
        self.encoder = Encoder(task, settings)

    @abstractmethod
    def greedy(self, states: Tensor) -> Tensor:
        """The best actions for encoded states."""

    def forward(self, observation: Observation, memory: Tensor) -> tuple[Tensor, Tensor]:
        states, memory = self.encoder(observation, memory)
        return self.greedy(states), memory


@dataclass(frozen=True)
class Update:
    loss: Tensor
    steps: int
    """Global steps that were consumed."""
    metrics: dict[str, Tensor | float]
    """Scalars for TensorBoard."""


P = TypeVar("P", bound=Policy)


class Learner(ABC, Generic[P]):
    """Between calls of `update`, the worker writes fresh weights into `policy` and `target`."""

    make_policy: Callable[[Task, Settings], Policy]
    """Usually the policy's class."""
    uses_target: ClassVar[bool] = False

    def __init__(self, policy: P, target: P, make_actor: Callable[[str], Actor]) -> None:
        """`make_actor` gives a new batch of environments, seeded by the name that it is passed."""
        self.policy = policy
        self.target = target
        self.settings = policy.settings
        self.actor = make_actor("training")

    @abstractmethod
    def update(self, progress: Progress) -> Update:
        """Gather one rollout and return its loss."""


def learner_class(settings: Settings) -> type[Learner]:
    found = import_object(entry(settings.alg).learner, settings.directory)
    if not (isinstance(found, type) and issubclass(found, Learner)):
        raise InputError(f"--alg: {settings.alg} is not a subclass of worker.algorithms.base.Learner")
    return found


def build_policy(task: Task, settings: Settings) -> Policy:
    return learner_class(settings).make_policy(task, settings)
