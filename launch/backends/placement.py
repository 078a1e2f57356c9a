"""Which host runs which process."""

import itertools
import socket
from collections.abc import Sequence
from typing import Any

from launch.backends.plan import is_server, is_worker, process_names
from worker.common.errors import InputError
from worker.common.host_list import HOME, Host, read_host
from worker.run.manifest import Manifest
from worker.run.state import Assignment
from worker.settings import Settings


def with_home_named(hosts: Sequence[str]) -> tuple[str, ...]:
    """This machine needs no ssh to reach itself."""
    own = socket.gethostname()
    named = [Host(HOME, host.slots) if host.name == own else host for host in map(read_host, hosts)]
    if sum(host.name == HOME for host in named) > 1:
        raise InputError(f"--hosts: {own} and {HOME} are both this machine")
    return tuple(map(str, named))


def total_slots(hosts: Sequence[str]) -> int | None:
    """None if a host takes any number of workers."""
    slots = [read_host(host).slots for host in hosts]
    return None if None in slots or not slots else sum(filter(None, slots))


def shares(settings: Settings, listed: Sequence[str]) -> dict[str, list[str]]:
    """Process names by host, home first. A host that gets none is left out."""
    hosts = [read_host(host) for host in listed or [HOME]]
    names = process_names(settings)
    places = dict.fromkeys(names, HOME)
    without_workers = [host for host in hosts if host.slots == 0]
    places.update(zip(filter(is_server, names), itertools.cycle(host.name for host in without_workers or hosts)))
    # Neighbours in number share a host, so that they take its GPUs in turn.
    seats = [host.name for host, count in _deal(settings.num_workers, hosts).items() for _ in range(count)]
    places.update(zip(filter(is_worker, names), seats, strict=True))
    order = dict.fromkeys([HOME, *(host.name for host in hosts)])
    return {host: share for host in order if (share := [name for name in names if places[name] == host])}


def check_spread(settings: Settings, listed: Sequence[str]) -> None:
    if settings.num_ps == 0 and shares(settings, listed).keys() != {HOME}:
        raise InputError("-ps 0 keeps the weights in one machine's memory. Across hosts, use -ps 1 or more.")


def first_assignments(run: Manifest) -> dict[str, Assignment]:
    others = [(host, names) for host, names in shares(run.settings, run.hosts).items() if host != HOME]
    return {f"host-{index}": Assignment(host, names) for index, (host, names) in enumerate(others)}


def idle_hosts(settings: Settings, listed: Sequence[str]) -> list[str]:
    busy = shares(settings, listed)
    return [host.name for host in map(read_host, listed) if host.name not in busy]


def home_overrides(run: Manifest) -> dict[str, Any]:
    """A machine that only launches need not have the hosts' GPUs."""
    is_listed = not run.hosts or any(read_host(host).name == HOME for host in run.hosts)
    return {} if is_listed or not run.settings.gpu else {"gpu": []}


def _deal(workers: int, hosts: list[Host]) -> dict[Host, int]:
    """In turn, passing over hosts that are full."""
    counts = dict.fromkeys(hosts, 0)
    for _ in range(workers):
        counts[min((host for host in hosts if counts[host] != host.slots), key=counts.__getitem__)] += 1
    return counts
