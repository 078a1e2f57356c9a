"""The chief's list of jobs, from which workers take one at a time."""

import queue
import uuid
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from ps.messages import Metrics, Unavailable, merge_metrics
from ps.wire import sendable
from worker.common.clock import awake_time

_FIRST_PATIENCE, _LEAST_PATIENCE = 60.0, 2.0
_PATIENCE_IN_JOB_LENGTHS = 3
_PATIENCES_BEFORE_GIVING_UP = 4
"""A job that is done twice changes no result, but one that is left out does."""


@sendable
class Ticket(NamedTuple):
    batch: str
    position: int


class Lease(NamedTuple):
    ticket: Ticket
    since: float
    is_overdue: bool = False


class JobBoard:
    """Not thread-safe: the server's lock guards every call.

    A job is handed out again when its worker asks for another without having done it, as one does after
    a restart. A worker that is gone for good never asks, so an overdue job also goes to one that is idle.
    The first result counts.

    A job that is reserved for one worker cannot go to another. If it is overdue while others are idle, its result
    is None, and that worker is not `present` until it asks again.
    """

    def __init__(self, expected: Iterable[str] = ()) -> None:
        """The `expected` workers count as present before they have asked."""
        self._starting = set(expected)
        self._present = set(self._starting)
        self._reserved: dict[str, Lease] = {}
        self._given_up: dict[str, tuple[type, float]] = {}
        self._metrics: Metrics = {}
        self._batch = ""
        self._open: dict[int, Any] = {}
        self._unassigned: deque[int] = deque()
        self._results: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()
        self._idle: dict[str, Future] = {}
        self._leases: dict[str, Lease] = {}
        self._longest: dict[type, float] = {}

    def present(self) -> list[str]:
        """In the order of their numbers."""
        return sorted(self._present, key=lambda name: (len(name), name))

    def post(self, jobs: Sequence[Any], workers: Sequence[str] = ()) -> queue.SimpleQueue[tuple[int, Any]]:
        """Withdraws all earlier jobs. Each result arrives in the queue once, with its job's position.

        With `workers`, each job is reserved for the one at its position.
        """
        self._batch, self._results = uuid.uuid4().hex, queue.SimpleQueue()
        self._open, self._unassigned = dict(enumerate(jobs)), deque(() if workers else range(len(jobs)))
        self._reserved = {name: Lease(Ticket(self._batch, i), awake_time()) for i, name in enumerate(workers)}
        self._leases.clear()
        self._hand_out()
        return self._results

    def exchange(self, worker: str, finished: tuple[Ticket, Any] | None, metrics: Metrics | None = None) -> Future:
        """Takes the worker's last result. The answer is a ticket and a job, whenever there is one."""
        merge_metrics(self._metrics, metrics or {})
        self._starting.discard(worker)
        self._present.add(worker)
        lease, given_up = self._leases.pop(worker, None), self._given_up.pop(worker, None)
        if finished and finished[0].batch == self._batch and finished[0].position in self._open:
            kind = type(self._open.pop(finished[0].position))
            self._results.put((finished[0].position, finished[1]))
            self._reserved.pop(worker, None)
            if lease:
                self._note_length(kind, lease.since)
        elif finished and given_up:  # It was only slow, and gets more time from now on.
            self._note_length(*given_up)
        elif lease and worker not in self._reserved:
            self._unassigned.appendleft(lease.ticket.position)
        if abandoned := self._idle.pop(worker, None):
            abandoned.set_result(Unavailable("the worker has asked again"))
        answer = self._idle[worker] = Future()
        self._hand_out()
        return answer

    def take_metrics(self) -> Metrics:
        """What workers have said of their environments since the last call."""
        metrics, self._metrics = self._metrics, {}
        return metrics

    def reassign_overdue(self) -> None:
        if not self._idle:
            return
        if self._reserved:
            self._give_up_overdue()
            return
        for worker, (ticket, since, is_overdue) in self._leases.items():
            job = self._open.get(ticket.position)
            if job is not None and not is_overdue and awake_time() - since > self._patience(job):
                self._leases[worker] = Lease(ticket, since, is_overdue=True)
                self._unassigned.append(ticket.position)
        self._hand_out()

    def _give_up_overdue(self) -> None:
        for worker, reservation in list(self._reserved.items()):
            ticket, since, _ = self._leases.get(worker, reservation)
            job = self._open[ticket.position]
            is_new = worker in self._starting or type(job) not in self._longest
            patience = _FIRST_PATIENCE if is_new else _PATIENCES_BEFORE_GIVING_UP * self._patience(job)
            if awake_time() - since > patience:
                del self._open[ticket.position], self._reserved[worker]
                self._present.discard(worker)
                if self._leases.pop(worker, None):
                    self._given_up[worker] = type(job), since
                self._results.put((ticket.position, None))

    def _note_length(self, kind: type, since: float) -> None:
        self._longest[kind] = max(self._longest.get(kind, 0.0), awake_time() - since)

    def _patience(self, job: Any) -> float:
        longest = self._longest.get(type(job))
        return _FIRST_PATIENCE if longest is None else max(_LEAST_PATIENCE, _PATIENCE_IN_JOB_LENGTHS * longest)

    def _hand_out(self) -> None:
        for worker in self._idle.keys() & self._reserved.keys():
            self._lend(worker, self._reserved[worker].ticket.position)
        while self._idle and self._unassigned:
            position = self._unassigned.popleft()
            if position in self._open:
                self._lend(next(iter(self._idle)), position)

    def _lend(self, worker: str, position: int) -> None:
        ticket = Ticket(self._batch, position)
        self._leases[worker] = Lease(ticket, awake_time())
        self._idle.pop(worker).set_result((ticket, self._open[position]))
