"""The hosts that a user lists, after --hosts or in a file."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from worker.common.errors import InputError
from worker.common.files import read_user_text, user_path

HOME = "localhost"
"""The machine of the monitor, the chief, the tester and TensorBoard."""
MOST_HOSTS = 256
_MOST_SLOTS = 1024
# Open MPI writes "a slots=4 max_slots=8", MPICH "a:4", and a spreadsheet "a,4" or "a,4.0".
_ENTRY = re.compile(
    r"(?P<name>(\w[\w.-]*@)?\w[\w.-]{0,252})"
    r"((\s*[:,;]\s*|\s+)(slots\s*=\s*)?(?P<slots>\d{1,9})(\.0+)?)?"
    r"(\s+max[_-]slots\s*=\s*\d+)?[\s,;]*",
    re.ASCII | re.IGNORECASE,
)
_MACHINE = "(node|machine|server|computer|worker|instance)"
"""Alone, such a word may head a column or be a host's name."""
_HEADING = rf"((host|name|address|ip|fqdn|ssh|{_MACHINE})[ _-]?(name|list|addr|address|id)?(e?s)?)"
_HEADER = re.compile(
    rf"{_HEADING}(\s*[,;:\t]\s*[a-z#][a-z ()_#-]*|\s+(slots|workers|cores|cpus|count)|:)?", re.IGNORECASE
)
_COMMENT = re.compile(r"(^|\s)#.*")


@dataclass(frozen=True)
class Host:
    name: str
    slots: int | None = None
    """The most workers that it takes."""

    def __str__(self) -> str:
        return self.name if self.slots is None else f"{self.name}:{self.slots}"


def read_host(entry: str) -> Host:
    match = _ENTRY.fullmatch(" ".join(entry.split()))
    if not match or match["name"].isdigit():
        raise InputError(f"expected HOST, HOST:SLOTS or HOST slots=N, but got {entry.strip()!r}")
    slots = int(match["slots"]) if match["slots"] else None
    if slots and slots > _MOST_SLOTS:
        raise InputError(f"{match['name']} can have {_MOST_SLOTS} slots, not {slots}. A port belongs in ~/.ssh/config.")
    return Host(match["name"], slots)


def host_list(value: Any) -> tuple[str, ...]:
    """The parser of --hosts. A file is read now, so that the run does not depend on it."""
    if isinstance(value, list | tuple):
        hosts = [read_host(str(entry)) for entry in value]
    elif _names_a_file(str(value)):
        hosts = _read_file(str(value))
    else:
        hosts = [read_host(entry) for entry in str(value).split(",") if entry.strip()]
    merged = _merged(hosts)
    if len(merged) > MOST_HOSTS:
        raise InputError(f"the limit is {MOST_HOSTS} hosts, not {len(merged):,}")
    return tuple(map(str, merged))


def _names_a_file(word: str) -> bool:
    return "/" in word or word.endswith((".txt", ".csv")) or (len(word) < 256 and user_path(word).is_file())


def _read_file(path: str) -> list[Host]:
    hosts: list[Host] = []
    for number, line in enumerate(read_user_text(user_path(path)).splitlines(), 1):
        entry = _COMMENT.sub("", line).replace('"', "").strip().rstrip(",;")
        try:
            if entry and not _is_header(entry, is_first=not hosts):
                hosts.append(read_host(entry))
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    if not hosts:
        raise InputError(f"{path} lists no host")
    return hosts[:-1] if _ends_with_a_total(hosts) else hosts


def _is_header(entry: str, is_first: bool) -> bool:
    """Files that were joined repeat theirs."""
    if not re.fullmatch(_MACHINE, entry, re.IGNORECASE):
        return bool(_HEADER.fullmatch(entry))
    if is_first and entry.islower():
        raise InputError(
            f"{entry!r} could be a header or a host. Put # before a header, and write a host as USER@{entry} "
            f"or {entry}:SLOTS."
        )
    return is_first


def _ends_with_a_total(hosts: list[Host]) -> bool:
    """As a spreadsheet's last row may."""
    *others, last = hosts
    return bool(others) and last.name.lower() in ("total", "sum") and last.slots == sum(h.slots or 0 for h in others)


def _merged(hosts: Iterable[Host]) -> list[Host]:
    """Schedulers list a host once for each of its slots."""
    merged: dict[str, Host] = {}
    for host in hosts:
        if earlier := merged.get(host.name):
            host = Host(host.name, sum(1 if each.slots is None else each.slots for each in (earlier, host)))
        merged[host.name] = host
    return list(merged.values())
