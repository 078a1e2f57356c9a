"""The transports of a run. Only the chosen one is imported, so a torch without RPC does no harm."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from ps.client import Transport
from ps.service import Service
from worker.common.errors import InputError
from worker.run.folder import RunFolder
from worker.run.manifest import LOOPBACK, Manifest
from worker.run.shared_memory import make_private_folder, needing_shared_memory
from worker.training.transport_choice import check_rpc, no_private_rpc, rpc_namespace, uses_insecure_rpc

AddressOf = Callable[[str], str | None]


class Network(Protocol):
    name: str

    def serve(self, service: Service, process: str) -> str:
        """Returns the address."""

    def dial(self, identities: Sequence[str], address_of: AddressOf, waiting: Callable[[], None]) -> Transport: ...


class Rpc:
    name = "rpc"

    def __init__(self, interface: str, namespace: int | None) -> None:
        check_rpc()
        from ps import rpc

        self._rpc = rpc
        rpc.listen_on(interface, namespace)

    def serve(self, service: Service, process: str) -> str:
        return self._rpc.Server(service).address

    def dial(self, identities: Sequence[str], address_of: AddressOf, waiting: Callable[[], None]) -> Transport:
        return self._rpc.RpcTransport(identities, address_of, waiting)


class Zmq:
    name = "zmq"

    def __init__(self, folder: RunFolder, run: Manifest) -> None:
        from ps import curve, zeromq

        self._zeromq = zeromq
        self._interface = run.interface
        self._sockets = partial(folder.sockets, run.launch_id)  # It raises once the run is deleted.
        self._keys = curve.Keys(*folder.read_keys()) if run.spans_hosts else None

    def serve(self, service: Service, process: str) -> str:
        if self._keys:
            return self._zeromq.Server(service, f"tcp://{self._interface}:*", self._keys).address
        with needing_shared_memory("zmq cannot make its sockets", "use --transport rpc"):
            make_private_folder(self._sockets())
            server = self._zeromq.Server(service, f"ipc://{self._sockets() / process}")
        server.outlast_deletion(lambda: make_private_folder(self._sockets()))
        return server.address

    def dial(self, identities: Sequence[str], address_of: AddressOf, waiting: Callable[[], None]) -> Transport:
        return self._zeromq.ZmqTransport(identities, address_of, waiting, self._keys)


def network_of(folder: RunFolder, run: Manifest) -> Network:
    if uses_insecure_rpc(run):
        return Rpc(run.interface, namespace=None)
    namespace = rpc_namespace(folder, run)
    if run.settings.transport == "rpc":
        if namespace is None:
            raise no_private_rpc("the run has no network namespace")
        return Rpc(LOOPBACK, namespace)
    if namespace is not None:
        with contextlib.suppress(InputError):
            return Rpc(LOOPBACK, namespace)
    return Zmq(folder, run)
