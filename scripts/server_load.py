"""Real servers under light clients, which push a fixed gradient and do nothing else.

Each is a process with connections of its own. They are forked, so that 128 of them share one import of torch.
"""

import itertools
import multiprocessing
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psutil
import torch

from ps.client import Client
from ps.messages import Layout, Progress, Push, Snapshot
from ps.rpc import RpcTransport, Server
from ps.rules import Rule
from ps.shard import Shard

_FORK = multiprocessing.get_context("fork")
_PATIENCE = 600


@dataclass(frozen=True)
class Load:
    sent: int
    """Updates, as the clients counted them."""
    applied: list[int]
    """Updates, as each server counted them."""
    extremes: tuple[float, float]
    """Of the weights, which began at 0 and got gradients of -1 at a rate of 1."""
    seconds: float
    server_cpu_seconds: float
    """Of all servers together."""


def apply_load(servers: int, clients: int, weights: int, rule: Rule, seconds: float) -> Load:
    layout = Layout({"weights": weights}, {"weights": rule})
    answers, start = _FORK.Queue(), _FORK.Barrier(clients + 1)

    def serve(name: str) -> None:
        answers.put((name, Server(name, Shard()).address))

    def transport() -> RpcTransport:
        return RpcTransport(list(addresses), addresses.get, lambda: None)

    def load() -> None:
        Client(transport(), layout).load(Snapshot({"weights": torch.zeros(weights)}, Progress()))
        answers.put(None)

    def push() -> None:
        client, vectors = Client(transport(), layout), {"weights": torch.zeros(weights)}
        update = Push({"weights": -torch.ones(weights)}, lr=1.0, steps=1, metrics={})
        client.pull(vectors)
        start.wait(_PATIENCE)
        deadline = time.monotonic() + seconds
        for count in itertools.count(1):
            client.push(update, vectors)
            if time.monotonic() > deadline:
                return answers.put(count)

    def inspect() -> None:
        replies = transport().call("snapshot", [()] * servers)
        final = torch.cat([reply.vectors["weights"] for reply in replies])
        answers.put(([reply.stamp.progress.updates for reply in replies], (final.min().item(), final.max().item())))

    with _processes() as fork:
        running = [fork(serve, f"ps-{index}") for index in range(servers)]
        addresses = dict(answers.get(timeout=_PATIENCE) for _ in running)
        fork(load)
        answers.get(timeout=_PATIENCE)
        for _ in range(clients):
            fork(push)
        start.wait(_PATIENCE)
        began, cpu_before = time.monotonic(), _cpu_seconds(running)
        sent = sum(answers.get(timeout=_PATIENCE) for _ in range(clients))
        elapsed, cpu = time.monotonic() - began, _cpu_seconds(running) - cpu_before
        fork(inspect)
        applied, extremes = answers.get(timeout=_PATIENCE)
    return Load(sent, applied, extremes, elapsed, cpu)


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


@contextmanager
def _processes() -> Iterator[Callable[..., psutil.Process]]:
    """Each stays until the end, when it is killed: RPC cannot be shut down once a peer is gone."""
    children = []

    def act_and_stay(action: Callable[..., None], *arguments: Any) -> None:
        torch.set_num_threads(1)
        parent = multiprocessing.parent_process()
        action(*arguments)
        assert parent
        parent.join()

    def fork(*action: Any) -> psutil.Process:
        children.append(_FORK.Process(target=act_and_stay, args=action))
        children[-1].start()
        return psutil.Process(children[-1].pid)

    try:
        yield fork
    finally:
        # Clients first, or each would log its servers' death.
        for child in reversed(children):
            child.kill()
        for child in children:
            child.join()
