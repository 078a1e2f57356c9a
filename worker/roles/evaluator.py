"""evaluator: run the network for all workers, in batches of whatever has been asked meanwhile."""

import contextlib
import queue
from concurrent.futures import Future
from typing import NamedTuple

import torch
from torch import Tensor

from ps.messages import Unavailable
from worker.algorithms.base import Policy, build_policy
from worker.algorithms.layout import layout_of
from worker.envs.batch import task_of
from worker.run.folder import RunFolder
from worker.run.heartbeat import Heartbeat
from worker.training.devices import own_device
from worker.training.servers import connect, serve
from worker.training.vectors import flatten


class Request(NamedTuple):
    batch: str
    """Of jobs. The weights change only between batches."""
    inputs: tuple[Tensor, ...]
    answer: Future


class Inbox:
    def __init__(self) -> None:
        self._requests: queue.SimpleQueue[Request] = queue.SimpleQueue()

    def infer(self, batch: str, inputs: tuple[Tensor, ...]) -> Future:
        request = Request(batch, inputs, Future())
        self._requests.put(request)
        return request.answer

    def take_all(self, timeout: float) -> list[Request]:
        requests = []
        with contextlib.suppress(queue.Empty):
            requests.append(self._requests.get(timeout=timeout))
            while True:
                requests.append(self._requests.get_nowait())
        return requests


def run(folder: RunFolder, name: str, heartbeat: Heartbeat) -> None:
    def beat() -> None:
        heartbeat.beat()
        if heartbeat.ending:
            raise SystemExit

    run, inbox, pulled_for = folder.read_run(), Inbox(), set[str]()
    policy = build_policy(task_of(run.settings), run.settings).to(own_device(run.settings))
    vectors = flatten(policy)
    client = connect(folder, run, layout_of(policy, vectors), beat)
    serve(folder, name, heartbeat, inbox)
    heartbeat.publish(ready=True)
    while True:
        beat()
        if requests := inbox.take_all(timeout=0.5):
            try:
                if not (batches := {request.batch for request in requests}) <= pulled_for:
                    client.pull(vectors)
                    pulled_for = batches
                answer_together(policy, requests)
            except Unavailable as error:
                for request in requests:
                    request.answer.set_result(error)


def answer_together(policy: Policy, requests: list[Request]) -> None:
    outputs = policy.infer_from_host(*map(torch.cat, zip(*(request.inputs for request in requests), strict=True)))
    sizes = [len(request.inputs[0]) for request in requests]
    for request, *own in zip(requests, *(output.split(sizes) for output in outputs), strict=True):
        request.answer.set_result(tuple(part.clone() for part in own))
