"""Real servers under light clients, which push a fixed gradient and do nothing else.

Each is a process with connections of its own. They are forked, so that 1,000 of them share one import of torch.
"""

import gc
import importlib
import itertools
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psutil
import torch
from runs import Row

from ps import zeromq
from ps.client import Client, Transport
from ps.curve import Keys
from ps.messages import Layout, Progress, Push, Snapshot
from ps.rules import SGD, Adam, Rule
from ps.service import Service
from ps.shard import Shard
from worker.common import allocator

_FORK = multiprocessing.get_context("fork")
_PATIENCE = 600
TRANSPORTS = ("rpc", "zmq", "zmq, encrypted")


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


def capacity(seconds: float) -> Iterator[Row]:
    """What one server sustains with Adam. Its CPU time per update holds also when the clients share its cores."""
    for weights, kind in itertools.product((2_500, 250_000, 2_500_000), TRANSPORTS):
        load = apply_load(kind, 1, 4, weights, Adam(), seconds / 5)
        rates = {
            "updates/s": load.sent / load.seconds,
            "server CPU µs/update": 1e6 * load.server_cpu_seconds / load.sent,
        }
        yield {"weights kB": 4 * weights // 1000, "transport": kind} | rates


def clients(seconds: float) -> Iterator[Row]:
    """With plain SGD each update adds exactly 1 to every weight, so a lost or doubled one shows."""
    for weights in (25_000, 250_000):
        load = apply_load("zmq", 4, 1000, weights, SGD(), seconds)
        if {*load.applied, *load.extremes} != {load.sent}:
            sys.exit(f"Updates were lost or doubled: {load}")
        yield {
            "clients": 1000,
            "weights kB": 4 * weights // 1000,
            "servers used, of 4": len(load.applied),
            "updates sent and applied": load.sent,
            "updates/s": load.sent / load.seconds,
            "CPU µs/update of each server": 1e6 * load.server_cpu_seconds / load.sent / len(load.applied),
        }


def apply_load(kind: str, servers: int, clients: int, weights: int, rule: Rule, seconds: float) -> Load:
    """As in a run, a small vector is kept on fewer servers."""
    layout, keys = Layout({"weights": weights}, {"weights": rule}), Keys.generate() if "encrypted" in kind else None
    answers, start, servers = _FORK.Queue(), _FORK.Barrier(clients + 1), layout.shards(servers)

    def serve(name: str) -> None:
        service, endpoint = Service(name, Shard()), "tcp://lo:*" if keys else f"ipc://{folder}/{name}"
        server = _rpc().Server(service) if kind == "rpc" else zeromq.Server(service, endpoint, keys)
        answers.put((name, server.address))

    def transport() -> Transport:
        arguments = list(addresses), addresses.get, lambda: None
        return _rpc().RpcTransport(*arguments) if kind == "rpc" else zeromq.ZmqTransport(*arguments, keys)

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

    gc.freeze()  # A collection in each client would copy all that they share.
    with tempfile.TemporaryDirectory(prefix="launch-script-") as folder, _processes() as fork:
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


def _rpc() -> Any:
    return importlib.import_module("ps.rpc")


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


@contextmanager
def _processes() -> Iterator[Callable[..., psutil.Process]]:
    """Each stays until the end, when it is killed: RPC cannot be shut down once a peer is gone."""
    children = []
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    def act_and_stay(action: Callable[..., None], *arguments: Any) -> None:
        torch.set_num_threads(1)
        allocator.obey(allocator.KEEP_FREED_MEMORY)  # As the processes of a run do.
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
