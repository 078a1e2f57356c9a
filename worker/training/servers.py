"""Reaching the processes of a run that answer calls, and being one of them."""

import logging
import resource
from collections.abc import Callable, Sequence

import torch

from ps.client import Client, Transport
from ps.messages import Layout
from ps.service import Service
from ps.shared_memory import SharedShard, file_size
from worker.run.folder import RunFolder
from worker.run.heartbeat import Heartbeat
from worker.run.manifest import Manifest
from worker.run.shared_memory import needing_shared_memory
from worker.training.transports import network_of

log = logging.getLogger(__name__)


def serve(folder: RunFolder, name: str, heartbeat: Heartbeat, methods: object) -> Service:
    """Answer calls to the `methods`, from those who `dial` this process's name."""
    run, most_files = folder.read_run(), resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # Each caller takes one, of 1,024 by default.
    network, service = network_of(folder, run), Service(f"{run.launch_id}/{name}", methods)
    address = network.serve(service, name)
    heartbeat.publish(address=address, transport=network.name)
    log.info("Serving on %s, with %s.", address, network.name)
    return service


def dial(folder: RunFolder, run: Manifest, names: Sequence[str], waiting: Callable[[], None]) -> Transport:
    identities = {f"{run.launch_id}/{name}": name for name in names}

    def address_of(identity: str) -> str | None:
        name = identities[identity]
        # A dead server's port may belong to anyone by now.
        return folder.record(name).read().address if folder.is_running(name) else None

    return network_of(folder, run).dial(list(identities), address_of, waiting)


def connect(folder: RunFolder, run: Manifest, layout: Layout, waiting: Callable[[], None]) -> Client:
    torch.set_flush_denormal(True)  # As on the servers, where such numbers make an update 20 times slower.
    if run.settings.num_ps == 0:
        with needing_shared_memory(f"-ps 0 needs {file_size(layout) / 1e6:,.2f} MB", "use -ps 1"):
            return Client(SharedShard(folder.shared_memory(run.launch_id), layout), layout)
    names = [f"ps-{index}" for index in range(layout.shards(run.settings.num_ps))]
    return Client(dial(folder, run, names, waiting), layout)
