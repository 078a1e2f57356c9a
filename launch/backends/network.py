"""Interfaces, and probes, by which one host knows that the network leads to another."""

import contextlib
import socket
import threading

import psutil

from worker.common.errors import InputError

Address = tuple[str, int]


def interfaces() -> dict[str, str]:
    """The IPv4 address of each interface that has one."""
    found = psutil.net_if_addrs().items()
    return {
        name: each.address for name, addresses in found for each in addresses[::-1] if each.family == socket.AF_INET
    }


def check_interface(name: str, present: dict[str, str], host: str) -> None:
    if name not in present:
        others = ", ".join(f"{other} ({address})" for other, address in present.items())
        raise InputError(f"--interface: {host} has no interface {name} with an IPv4 address, only {others}")


def interface_with(address: str) -> str | None:
    for name, addresses in psutil.net_if_addrs().items():
        if name in interfaces() and any(each.address.partition("%")[0] == address for each in addresses):
            return name
    return None


def interface_towards(address: Address) -> str:
    # Connecting a datagram socket picks a route, and sends nothing.
    with socket.socket(type=socket.SOCK_DGRAM) as datagram:
        datagram.connect(tuple(address))
        own = datagram.getsockname()[0]
    if name := interface_with(own):
        return name
    raise InputError(f"cannot tell which interface leads to {address[0]}. Name it with --interface.")


def serve_probe(interface: str, word: str) -> Address:
    """Says `word` to whoever connects, for as long as this process lives. It reads nothing."""
    listener = socket.create_server((interfaces()[interface], 0), backlog=1024)

    def answer() -> None:
        while True:
            with contextlib.suppress(OSError), listener.accept()[0] as connection:
                connection.sendall(word.encode())

    threading.Thread(target=answer, daemon=True).start()
    return listener.getsockname()


def trouble_reaching(probe: Address, word: str, seconds: float, whom: str = "the monitor") -> str | None:
    ip, port = probe
    try:
        with socket.create_connection((ip, port), seconds) as connection:
            if connection.recv(len(word), socket.MSG_WAITALL) == word.encode():
                return None
        cause = "another program answers"
    except OSError as error:
        cause = error.strerror or str(error)
    return f"cannot reach {whom} at {ip}:{port} ({cause}). Check the firewall, or choose another --interface."
