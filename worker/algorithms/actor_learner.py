"""Algorithms whose workers only act, while one learner process computes every gradient."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from worker.actor import Actor
from worker.algorithms.base import Algorithm, P, Update


class ActorLearner(Algorithm[P]):
    """The learner and each worker have one. Its options must name the `learner` among their `processes`."""

    @property
    @abstractmethod
    def rollouts_per_update(self) -> int: ...

    @abstractmethod
    def act(self, actor: Actor) -> Any:
        """On a worker: one rollout, with all that the learner must know of it. Its tensors must be on the CPU."""

    @abstractmethod
    def learn(self, batch: Sequence[Any]) -> Update:
        """On the learner: the loss of what `act` returned. What it adds to the policy's statistics is shared."""
