"""Checking every host before anything starts, and choosing the interface that leads to them."""

import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from launch.backends import network, profile, remote
from launch.backends.modes import backend_for
from launch.backends.placement import HOME, shares
from launch.backends.plan import PYTHON
from worker.common.errors import InputError
from worker.common.machine import this_network
from worker.run.folder import RunFolder
from worker.run.manifest import LOOPBACK
from worker.settings import Settings

_AT_ONCE = 32
_SECONDS_TO_ANSWER = 120
_NO_FOLDER, _NO_PYTHON = 71, 72


def check_hosts(settings: Settings, folder: RunFolder, hosts: Sequence[str]) -> str:
    """Returns this machine's interface. The error names every host that is unfit."""
    if settings.interface:
        network.check_interface(settings.interface, network.interfaces(), "this machine")
    others = [host for host in shares(settings, hosts) if host != HOME]
    if others and not shutil.which(client := backend_for(settings).shell_on("")[0]):
        raise InputError(f"{client} is not installed, and the other hosts are reached through it")
    profiles = _profiles(others, settings, folder) if others else {}
    callers = {host: facts["caller"] for host, facts in profiles.items() if facts["network"] != this_network()}
    interface = settings.interface or _interface_facing(callers)
    if callers and interface == LOOPBACK:
        raise InputError(f"{min(callers)} cannot reach this machine on {LOOPBACK}. Name another --interface.")
    return interface


def _interface_facing(callers: dict[str, str]) -> str:
    """`callers` holds the address under which each host saw this machine."""
    found = {network.interface_with(address) for address in callers.values()} or {LOOPBACK}
    if len(found) > 1 or not (interface := found.pop()):
        seen = ", ".join(f"{host} as {address or 'nothing'}" for host, address in list(callers.items())[:5])
        raise InputError(f"name the network with --interface: this machine appears to {seen}")
    return interface


def _profiles(hosts: list[str], settings: Settings, folder: RunFolder) -> dict[str, Any]:
    marker, versions = folder.new_marker(), profile.versions()

    def examine(host: str) -> dict[str, Any]:
        facts = _ask(host, settings, folder, marker)
        profile.check_versions(host, facts["versions"], versions)
        if settings.interface:
            network.check_interface(settings.interface, facts["interfaces"], host)
        return facts

    marker.touch()
    try:
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            answers = {host: pool.submit(examine, host) for host in hosts}
    finally:
        marker.unlink()
    if errors := [error for answer in answers.values() if (error := answer.exception())]:
        raise InputError("\n".join(map(str, errors)))
    return {host: answer.result() for host, answer in answers.items()}


def _ask(host: str, settings: Settings, folder: RunFolder, marker: Path) -> dict[str, Any]:
    # Opening each folder on the way makes NFS drop a cached "no such file".
    checks = (
        f'for folder in {shlex.join(map(str, reversed(marker.parents)))}; do true <"$folder"; done 2>/dev/null\n'
        f"test -e {shlex.quote(str(marker))} || exit {_NO_FOLDER}\n"
        f"test -x {shlex.quote(sys.executable)} || exit {_NO_PYTHON}\n"
    )
    backend = backend_for(settings)
    script = checks + remote.script_for([*PYTHON, "-m", profile.__name__, backend.caller_variable], backend, {})
    with tempfile.TemporaryFile() as output:
        client = remote.start_on(host, backend, script, output)
        try:
            status = client.wait(_SECONDS_TO_ANSWER)
        except subprocess.TimeoutExpired:
            client.terminate()
            raise InputError(f"{host} did not answer within {_SECONDS_TO_ANSWER} s") from None
        output.seek(0)
        lines = output.read().decode(errors="replace").strip().splitlines()
    for line in lines:
        if answer := line.partition(profile.MARK)[2]:
            return json.loads(answer)
    said = " ".join(lines[-2:])
    if status == _NO_FOLDER:
        raise InputError(
            f"{host} does not share the run folder {folder.path}. Choose one that every host mounts, with -l."
        )
    if status == _NO_PYTHON:
        raise InputError(f"{host} lacks the Python environment: it has no {sys.executable}")
    raise InputError(backend.refusal(host, status, said) or f"{host} cannot run launch with {sys.executable}: {said}")
