"""The chief's list of jobs, from which workers take one at a time."""

import queue
import time
import uuid
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch.futures import Future

from ps.messages import Unavailable

_FIRST_PATIENCE, _LEAST_PATIENCE = 60.0, 2.0
_PATIENCE_IN_JOB_LENGTHS = 3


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
    """

    def __init__(self) -> None:
        self._batch = ""
        self._open: dict[int, Any] = {}
        self._unassigned: deque[int] = deque()
        self._results: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()
        self._idle: dict[str, Future] = {}
        self._leases: dict[str, Lease] = {}
        self._longest: dict[type, float] = {}

    def post(self, jobs: Sequence[Any]) -> queue.SimpleQueue[tuple[int, Any]]:
        """Withdraws all earlier jobs. Each result arrives in the queue once, with its job's position."""
        self._batch, self._results = uuid.uuid4().hex, queue.SimpleQueue()
        self._open, self._unassigned = dict(enumerate(jobs)), deque(range(len(jobs)))
        self._leases.clear()
        self._hand_out()
        return self._results

    def exchange(self, worker: str, finished: tuple[Ticket, Any] | None) -> Future:
        """Takes the worker's last result. The answer is a ticket and a job, whenever there is one."""
        lease = self._leases.pop(worker, None)
        if finished and finished[0].batch == self._batch and finished[0].position in self._open:
            kind = type(self._open.pop(finished[0].position))
            self._results.put((finished[0].position, finished[1]))
            if lease:
                self._longest[kind] = max(self._longest.get(kind, 0.0), time.monotonic() - lease.since)
        elif lease:
            self._unassigned.appendleft(lease.ticket.position)
        if abandoned := self._idle.pop(worker, None):
            abandoned.set_result(Unavailable("the worker has asked again"))
        answer = self._idle[worker] = Future()
        self._hand_out()
        return answer

    def reassign_overdue(self) -> None:
        if not self._idle:
            return
        for worker, (ticket, since, is_overdue) in self._leases.items():
            job = self._open.get(ticket.position)
            if job is not None and not is_overdue and time.monotonic() - since > self._patience(job):
                self._leases[worker] = Lease(ticket, since, is_overdue=True)
                self._unassigned.append(ticket.position)
        self._hand_out()

    def _patience(self, job: Any) -> float:
        longest = self._longest.get(type(job))
        return _FIRST_PATIENCE if longest is None else max(_LEAST_PATIENCE, _PATIENCE_IN_JOB_LENGTHS * longest)

    def _hand_out(self) -> None:
        while self._idle and self._unassigned:
            position = self._unassigned.popleft()
            if position in self._open:
                worker, ticket = next(iter(self._idle)), Ticket(self._batch, position)
                self._leases[worker] = Lease(ticket, time.monotonic())
                self._idle.pop(worker).set_result((ticket, self._open[position]))
