"""launch join."""

import contextlib
import itertools
import os
import shlex
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import psutil

from launch.backends import network
from launch.backends import profile
from launch.state.assignments import Assignment
from launch.state.presence import is_live
from launch.backends.spawn import SpawnBackend
from launch.backends.plan import plan
from launch.backends.signalling import is_alive, send, wait_until
from launch.state.status import read_status
from launch.views.terminal import err, out
from worker.common.errors import InputError, RunFailed
from worker.common.files import last_lines
from worker.common.machine import this_network
from worker.run.folder import LOOPBACK, Run, RunFolder
from worker.common.signals import StopSignal

_SECONDS_TO_REACH_THE_MONITOR = 5
_SECONDS_TO_LEAVE = 30


def run(folder: RunFolder, typed: dict[str, Any], dry_run: bool, wait: bool) -> int:
    joined, count = folder.read_run(), typed["num_workers"]
    _check_remotes(joined, typed)
    settings = replace(joined.settings, mode="child")
    if dry_run:
        names = _next_names(joined, count, lambda name: not folder.joined_mark(name).exists())
        out.print(f"# Dry run. These workers would join {folder.path}, under an agent on this host.")
        for spec in plan(settings, folder, names, _overrides(typed, names, typed.get("interface"))):
            out.print(spec.command_line())
        return 0
    if not is_live(folder) or folder.ending():
        status = read_status(folder)
        raise InputError(f"only a run that is training can be joined, and this one is not: {status.reason}")
    profile.check_versions("this host", profile.versions(), joined.versions)
    interface = _interface(folder, joined, typed.get("interface"))
    if typed.get("gpu"):
        from launch.runs import network_checks  # Imports torch, which takes seconds.

        network_checks.check_gpus(typed["gpu"])

    stop = StopSignal(on_hangup=False)
    try:
        names = _next_names(joined, count, lambda name: _claim(folder, name))
        agent = names[0].replace("w-", "join-")
        Assignment(socket.gethostname(), names, overrides=_overrides(typed, names, interface)).write(folder, agent)
        (spec,) = plan(settings, folder, [agent])
        process = psutil.Process(SpawnBackend(new_session=True).start(spec))
    except OSError as error:
        raise InputError(f"cannot write to {folder.path}: {error.strerror}") from None
    return _follow(folder, agent, names, process, stop, wait)


def _check_remotes(joined: Run, typed: dict[str, Any]) -> None:
    count, remotes = typed["num_workers"], typed.get("remotes", ())
    if remotes and not joined.settings.remotes:
        raise InputError("--remotes: the run's own workers have none")
    if joined.settings.remotes and len(remotes) != count:
        raise InputError(f"--remotes: {count} workers need as many addresses, not {len(remotes)}")


def _interface(folder: RunFolder, joined: Run, typed: str | None) -> str:
    home = folder.home.read()
    is_elsewhere = home.get("network") != this_network()
    if joined.settings.num_ps == 0 and not folder.is_home():
        raise InputError(f"with -ps 0 the weights are in the memory of {home.get('host')}, so workers join only there")
    if joined.interface == LOOPBACK:
        if is_elsewhere or typed not in (None, LOOPBACK):
            raise InputError(
                f"the run listens only on the loopback of {home.get('host')}. "
                "To let other hosts join, stop it and resume it with --interface NAME."
            )
        return LOOPBACK
    if typed:
        network.check_interface(typed, network.interfaces(), "this host")
    if not is_elsewhere:
        return typed or joined.interface
    wait_until(lambda: folder.record("monitor").read().get("probe"), _SECONDS_TO_REACH_THE_MONITOR)
    if not (probe := folder.record("monitor").read().get("probe")):
        raise InputError("the run's monitor is not up yet")
    if trouble := network.trouble_reaching(probe, joined.launch_id, _SECONDS_TO_REACH_THE_MONITOR):
        raise InputError(f"this host {trouble}")
    return typed or network.interface_towards(probe)


def _next_names(joined: Run, count: int, is_ours: Callable[[str], bool]) -> list[str]:
    names = (f"w-{index}" for index in itertools.count(joined.settings.num_workers))
    return list(itertools.islice(filter(is_ours, names), count))


def _claim(folder: RunFolder, name: str) -> bool:
    """Creating a file is atomic even where locks do not reach across hosts."""
    with contextlib.suppress(FileExistsError):
        folder.joined_mark(name).touch(exist_ok=False)
        return True
    return False


def _overrides(typed: dict[str, Any], names: list[str], interface: str | None) -> dict[str, Any]:
    """The run's GPU ids are those of other hosts, so without --gpu these workers use the CPU."""
    remotes = {"remotes": dict(zip(names, typed["remotes"], strict=True))} if typed.get("remotes") else {}
    return {"gpu": typed.get("gpu", ())} | remotes | ({"interface": interface} if interface else {})


def _follow(
    folder: RunFolder, agent: str, names: list[str], process: psutil.Process, stop: StopSignal, wait: bool
) -> int:
    def are_ready() -> bool:
        report = folder.report(agent).read().get("processes", {})
        return all(report.get(name, {}).get("state") == "running" for name in names)

    def is_over() -> bool:
        return bool(stop.received_at) or not is_alive(process)

    label = names[0] if len(names) == 1 else f"{names[0]} to {names[-1]}"
    err.print(f"Starting {label}…")
    while not is_over() and not are_ready():
        time.sleep(0.2)
    if not is_over():
        out.print(f"{label} joined {folder.path}", style="green")
        out.print(f"  Status launch status {shlex.quote(str(folder.path))}")
        out.print(f"  Leave  {'Ctrl-C' if wait else f'kill {process.pid}'}")
        if not wait:
            return 0
    while not is_over():
        time.sleep(0.2)
    send(process, signal.SIGTERM)
    wait_until(lambda: not is_alive(process), _SECONDS_TO_LEAVE)
    ending = folder.ending()
    if error := folder.record(agent).read().get("error"):
        raise RunFailed(f"The workers left the run: {error}")
    if not (stop.received_at or ending or _has_exited_cleanly(process)):
        said = last_lines(folder.log(folder.read_run().settings.session, agent), 3)
        raise RunFailed(f"The workers' agent was killed. Its log ends:\n{said}")
    out.print(f"{label} left" + (f". The run has {ending.state}: {ending.reason}" if ending else "."))
    return int(ending is not None and ending.state == "failed")


def _has_exited_cleanly(process: psutil.Process) -> bool:
    return os.waitpid(process.pid, os.WNOHANG)[1] == 0
