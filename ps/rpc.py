"""Calls between processes, over torch.distributed.rpc. Every use of its private API is in this module.

A shared RPC group cannot take back a process that was killed. So each process forms a group of one,
and clients dial servers by address.
"""

import contextlib
import functools
import itertools
import os
import socket
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed import rpc

from ps import network_namespace
from ps.messages import Unavailable
from ps.service import Service, raise_first_error

if not (rpc.is_available() and hasattr(getattr(rpc, "TensorPipeAgent", None), "_update_group_membership")):
    raise ImportError(f"torch {torch.__version__} has no RPC that launch can use")

_OWN_NAME = "self"
_WAIT_SLICE = 0.25
_SLICES_BETWEEN_CHECKS = 8
# A peer's kernel answers these probes however long its process takes. 30 s without an answer break the connection.
_KEEPALIVE = (
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 5),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5),
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 5),  # TCP_USER_TIMEOUT would also break one to a suspended process.
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
)
_interface = "lo"
_namespace: int | None = None
_peer_ids = itertools.count(1)
_service = Service("", None)


class _Peer(NamedTuple):
    info: Any
    address: str


def listen_on(interface: str, namespace: int | None = None) -> None:
    """Takes effect before this process's first server or transport. The default is the host's loopback.

    Whoever can reach the interface can run code in this process, so it is safe only in a network `namespace`.
    """
    global _interface, _namespace
    _interface, _namespace = interface, namespace


def _group_of_one(url: str, **_: Any) -> Iterator[tuple[dist.Store, int, int]]:
    yield dist.HashStore(), 0, -1


def _agent() -> Any:
    """This process's RPC agent, started on first use. It listens on one ephemeral port."""
    if not rpc.api._is_current_rpc_agent_set():
        os.environ["TP_SOCKET_IFNAME"] = _interface
        # Handler threads inherit this. Denormal optimiser state makes an update 20 times slower.
        torch.set_flush_denormal(True)
        dist.register_rendezvous_handler("alone", _group_of_one)
        # The default shared-memory transport spins while idle.
        options = rpc.TensorPipeRpcBackendOptions(
            init_method="alone://", num_worker_threads=2, _transports=["uv"], _channels=["basic"]
        )
        start = functools.partial(rpc.init_rpc, _OWN_NAME, rank=0, world_size=None, rpc_backend_options=options)
        with warnings.catch_warnings(action="ignore"):
            if _namespace is None:
                start()
            else:  # The agent's own threads make every socket, also those for calls from other threads.
                network_namespace.run_inside(_namespace, start)
    return rpc.api._get_current_rpc_agent()


class Server:
    """Answers calls from background threads. A process has at most one."""

    def __init__(self, service: Service) -> None:
        global _service
        _service = service
        self.address: str = _agent().store.get(f"addrs/{_OWN_NAME}").decode()


@rpc.functions.async_execution
def _handle(identity: str, method: str, arguments: tuple[Any, ...]) -> torch.futures.Future:
    """An error that was raised here would pass for a broken connection, so it is returned."""
    answer = _service.answer(identity, method, arguments)
    done: torch.futures.Future = torch.futures.Future()
    if isinstance(answer, Future):
        answer.add_done_callback(lambda late: done.set_result(late.result()))
    else:
        done.set_result(answer)
    return done


class RpcTransport:
    """Calls have no time limit, since a slow server looks like a frozen one from here.

    A call is given up when its server's host stops answering, or when the server's address changes.

    `address_of` maps a server's identity to its address, or None while it is down.
    `waiting` is called regularly during a long call, and may raise to abandon it.
    """

    def __init__(
        self, identities: Sequence[str], address_of: Callable[[str], str | None], waiting: Callable[[], None]
    ) -> None:
        self.count = len(identities)
        self._identities = identities
        self._address_of = address_of
        self._waiting = waiting
        self._peers: dict[str, _Peer] = {}
        _agent()

    def call(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        peers = [self._peers.get(identity) or self._dial(identity) for identity in self._identities]
        futures = [
            rpc.rpc_async(peer.info, _handle, (identity, method, own), timeout=0)
            for peer, identity, own in zip(peers, self._identities, arguments, strict=True)
        ]
        return raise_first_error([self._result(*pair) for pair in zip(self._identities, futures, strict=True)])

    def _dial(self, identity: str) -> _Peer:
        address = self._address_of(identity)
        if address is None:
            raise Unavailable(f"{identity} is down")
        # A broken pipe never reopens, so each attempt needs a new name and id.
        number = next(_peer_ids)
        peer = self._peers[identity] = _Peer(rpc.WorkerInfo(f"peer{number}", number), address)
        _agent().store.set(f"addrs/{peer.info.name}", address)
        _agent()._update_group_membership(peer.info, [], {}, True)
        return peer

    def _result(self, identity: str, future: Any) -> Any:
        # Future.wait would hold off signal handlers and heartbeats.
        done = threading.Event()
        future.add_done_callback(lambda _: done.set())
        address, slices = self._peers[identity].address, 0
        while not done.wait(_WAIT_SLICE):
            self._waiting()
            slices += 1
            if slices % _SLICES_BETWEEN_CHECKS == 0:
                if self._address_of(identity) != address:
                    del self._peers[identity]
                    return Unavailable(f"{identity} has left {address}")
                _keep_alive(address)
        try:
            result = future.wait()
        except RuntimeError as error:
            result = Unavailable(f"{identity}: {error}")
        if type(result) is Unavailable:
            del self._peers[identity]
        return result


def _keep_alive(address: str) -> None:
    """Have the kernel watch our connections to `address`. RPC has no option for that, and would wait forever."""
    ip, _, port = address.partition("://")[2].rpartition(":")
    # The kernel's table of connections would be simpler, but reading it stalls a host with hundreds of them.
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if descriptor.is_socket():  # Closing a copy of another file could drop a lock on it.
                with socket.socket(fileno=os.dup(int(descriptor.name))) as copy:
                    if copy.getpeername()[:2] == (ip.strip("[]"), int(port)):
                        for option in _KEEPALIVE:
                            copy.setsockopt(*option)
