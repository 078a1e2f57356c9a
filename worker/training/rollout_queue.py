"""The learner's queue, which workers fill by their calls."""

import threading
from collections import deque
from concurrent.futures import Future
from typing import Any, NamedTuple

from ps.messages import Metrics, Unavailable
from ps.wire import sendable


@sendable
class Delivery(NamedTuple):
    experience: Any
    updates: int
    """How many the weights that acted had had."""
    metrics: Metrics


class RolloutQueue:
    """Holds `capacity` deliveries, and one more for each worker that waits for room. They leave as they came.

    It keeps nothing else of a worker, so one may die or join at any time.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._admitted: deque[Delivery] = deque()
        self._waiting: dict[str, tuple[Delivery, Future]] = {}
        self._changed = threading.Condition()
        self._wanted = 0
        self._watchers: list[Future] = []

    def size(self) -> int:
        return len(self._admitted)

    def put(self, worker: str, delivery: Delivery) -> Future:
        """The answer comes when there is room."""
        answer: Future = Future()
        with self._changed:
            if abandoned := self._waiting.pop(worker, None):
                abandoned[1].set_result(Unavailable("the worker has delivered again"))
            self._waiting[worker] = delivery, answer
            self._admit()
            self._changed.notify()
        return answer

    def until_starved(self) -> Future:
        """The answer comes when the learner waits for more than there is, and so has pushed all that it can."""
        answer: Future = Future()
        with self._changed:
            self._watchers.append(answer)
            self._tell_if_starved()
        return answer

    def take(self, count: int, timeout: float) -> list[Delivery]:
        """The oldest `count`, or none if there are not that many in time."""
        with self._changed:
            self._wanted = count
            self._tell_if_starved()
            if not self._changed.wait_for(lambda: len(self._admitted) >= count, timeout):
                return []
            taken, self._wanted = [self._admitted.popleft() for _ in range(count)], 0
            self._admit()
        return taken

    def _tell_if_starved(self) -> None:
        while self._watchers and len(self._admitted) < self._wanted:
            self._watchers.pop().set_result(None)

    def _admit(self) -> None:
        while self._waiting and len(self._admitted) < self._capacity:
            delivery, answer = self._waiting.pop(next(iter(self._waiting)))
            self._admitted.append(delivery)
            answer.set_result(None)
