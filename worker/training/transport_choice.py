"""Which transport a run may have. Free of torch, since a process must ask before any import starts a thread."""

import importlib
import os

from ps import network_namespace
from worker.common.errors import InputError
from worker.run.folder import RunFolder
from worker.run.manifest import Manifest
from worker.training import private_network


def rpc_namespace(folder: RunFolder, run: Manifest) -> int | None:
    """The network namespace for the run's RPC, if it wants one and can have it."""
    is_wanted = run.settings.transport != "zmq" and not run.spans_hosts
    return private_network.join(folder.network_lock) if is_wanted else None


def uses_insecure_rpc(run: Manifest) -> bool:
    return run.spans_hosts and run.settings.insecure_rpc and run.settings.transport != "zmq"


def check_transport(run: Manifest) -> None:
    """Before a start: that RPC can be had, if the flags ask for it."""
    if uses_insecure_rpc(run):
        check_rpc()
    elif run.settings.transport == "rpc":
        if run.spans_hosts:
            raise InputError(
                "--transport: across hosts, rpc lets anyone on the network run code as you. "
                "Use --transport auto, or accept that with --insecure-rpc."
            )
        try:
            os.close(network_namespace.create())
        except OSError as error:
            raise no_private_rpc(f"this system forbids a network namespace: {error}") from None
        check_rpc()


def no_private_rpc(cause: str) -> InputError:
    return InputError(f"--transport: rpc cannot be kept from other users ({cause}). Use zmq or auto.")


def check_rpc() -> None:
    """Imports torch, which takes seconds."""
    try:
        importlib.import_module("ps.rpc")
    except ImportError as error:
        raise InputError(f"--transport: rpc cannot be used ({error}). Use zmq or auto.") from None
