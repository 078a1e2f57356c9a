"""Synchronous algorithms: the chief plays rounds, and workers do the jobs that a round consists of."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor, nn

from ps.messages import Metrics, Progress, Vectors
from worker.algorithms.base import Algorithm, P, Update
from worker.envs.batch import EnvBatch
from worker.run.checkpoints import State
from worker.training.optimiser import flat_gradient


@dataclass(frozen=True)
class Job:
    """Each kind must be `ps.wire.sendable`, as must its result."""

    seed: int
    """The worker seeds torch and NumPy with it, so that the result does not depend on who does the job."""
    pulls: ClassVar[bool] = True
    """Whether the worker first takes the servers' vectors."""


class WorkerPool(ABC):
    """The workers and the servers, as a round sees them."""

    progress: Progress

    @abstractmethod
    def as_finished(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Any]]:
        """Each job's position and result. A job that is lost with its worker is done again."""

    def map(self, jobs: Sequence[Job]) -> list[Any]:
        results = dict(self.as_finished(jobs))
        return [results[position] for position in range(len(jobs))]

    @abstractmethod
    def present(self) -> list[str]:
        """The names of the workers that can be given a job of their own."""

    @abstractmethod
    def assign(self, jobs: Mapping[str, Job]) -> dict[str, Any]:
        """Each named worker does its own job. One that is gone, or whose result is None, is left out."""

    @abstractmethod
    def apply_gradient(self, gradient: Tensor, changes: Vectors, steps: int, metrics: Metrics) -> None:
        """One step of the optimiser. `changes` are added to the other vectors."""

    @abstractmethod
    def add(self, changes: Vectors, steps: int, metrics: Metrics) -> None:
        """An update without the optimiser. Like a gradient, it is dropped unless it is finite."""

    @abstractmethod
    def notify(self, text: str) -> None:
        """Tell the user, in the log and the status."""


class JobContext(Protocol):
    """What a worker lends to a job."""

    envs: EnvBatch
    device: torch.device

    def beat(self) -> None:
        """Shows that a long job is not stuck."""

    def count(self, steps: int) -> None:
        """Adds to the global step at once, for jobs that take too long to wait for the round's end."""

    def infer(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """`Policy.infer`, here or in the evaluator process."""


class Rounds(Algorithm[P]):
    """The chief and each worker have one. `vectors` are the policy's, and are current in `round` and `work`."""

    def __init__(self, policy: P, vectors: Vectors) -> None:
        super().__init__(policy)
        self.vectors = vectors

    @abstractmethod
    def round(self, workers: WorkerPool) -> None:
        """On the chief. A checkpoint may be taken whenever it waits for a job, and a resume calls it anew."""

    @abstractmethod
    def work(self, job: Any, context: JobContext) -> Any:
        """On a worker. Tensors in the result must be on the CPU."""

    @abstractmethod
    def save(self) -> State: ...

    @abstractmethod
    def load(self, state: State) -> None: ...


def shares(total: int, most: int) -> list[int]:
    """`total`, cut into jobs of at most `most`."""
    return [min(most, total - first) for first in range(0, total, most)]


def summed_gradient(update: Update, network: nn.Module | list[nn.Parameter], count: int) -> tuple[Tensor, Metrics]:
    """From a loss that is a mean over `count` samples to sums over them, which add up over the workers."""
    assert update.loss is not None
    update.loss.backward()
    return flat_gradient(network).mul_(count), {name: (mean * count, count) for name, mean in update.scalars().items()}
