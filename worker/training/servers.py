"""Reaching the processes of a run that answer calls, and being one of them."""

from collections.abc import Callable, Sequence

from ps.client import Client
from ps.messages import Layout
from ps.rpc import RpcTransport, Server, listen_on
from ps.shared_memory import SharedShard
from worker.run.folder import Manifest, RunFolder
from worker.run.heartbeat import Heartbeat


def serve(run: Manifest, name: str, heartbeat: Heartbeat, service: object) -> Server:
    """Answer calls to the methods of `service`, from those who `dial` this process's name."""
    listen_on(run.interface)
    server = Server(f"{run.launch_id}/{name}", service)
    heartbeat.publish(address=server.address)
    return server


def dial(folder: RunFolder, run: Manifest, names: Sequence[str], waiting: Callable[[], None]) -> RpcTransport:
    listen_on(run.interface)
    identities = {f"{run.launch_id}/{name}": name for name in names}

    def address_of(identity: str) -> str | None:
        name = identities[identity]
        # A dead server's port may belong to anyone by now.
        return folder.record(name).read().address if folder.is_running(name) else None

    return RpcTransport(list(identities), address_of, waiting)


def connect(folder: RunFolder, run: Manifest, layout: Layout, waiting: Callable[[], None]) -> Client:
    if run.settings.num_ps == 0:
        return Client(SharedShard(folder.shared_memory(run.launch_id), layout), layout)
    return Client(dial(folder, run, [f"ps-{index}" for index in range(run.settings.num_ps)], waiting), layout)
