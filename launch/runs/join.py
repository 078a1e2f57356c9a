"""Adding workers on this host to a live run."""

import contextlib
import itertools
import os
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import psutil

from launch.backends import network, profile
from launch.backends.background import Child
from launch.backends.plan import ProcessSpec, plan
from launch.backends.signalling import is_alive, send, wait_until
from launch.backends.spawn import spawn
from launch.runs.gpu_checks import check_gpus, crowding
from launch.runs.listener import Listener
from launch.runs.memory import check_room_for
from launch.state.presence import is_live
from launch.state.status import read_status
from worker.common.errors import InputError, RunFailed
from worker.common.files import last_lines
from worker.common.machine import this_network
from worker.run.folder import RunFolder
from worker.run.manifest import LOOPBACK, Manifest
from worker.run.state import Assignment, Ending

_SECONDS_TO_REACH_THE_MONITOR = 5
_SECONDS_TO_LEAVE = 30


@dataclass(frozen=True)
class JoinedWorkers:
    folder: RunFolder
    names: list[str]
    agent: str
    process: psutil.Process
    """The agent's."""
    listener: Listener

    def until_ready(self) -> bool:
        """False if they are to leave before that."""
        while not self._are_leaving():
            report = self.folder.report(self.agent).read()
            if all(report.of(name).state == "running" for name in self.names):
                return True
            time.sleep(0.2)
        return False

    def until_gone(self) -> Ending | None:
        """Returns the run's ending, if it has one."""
        while not self._are_leaving():
            time.sleep(0.2)
        send(self.process, signal.SIGTERM)
        wait_until(lambda: not is_alive(self.process), _SECONDS_TO_LEAVE)
        folder, ending = self.folder, self.folder.ending()
        if error := folder.record(self.agent).read().error:
            raise RunFailed(f"The workers left the run: {error}")
        if not (self.listener.signal_name or ending or os.waitpid(self.process.pid, os.WNOHANG)[1] == 0):
            said = last_lines(folder.log(folder.read_run().settings.session, self.agent), 3)
            raise RunFailed(f"The workers' agent was killed. Its log ends:\n{said}")
        return ending

    def _are_leaving(self) -> bool:
        return bool(self.listener.signal_name) or not is_alive(self.process)


def dry_run(folder: RunFolder, typed: dict[str, Any]) -> list[ProcessSpec]:
    joined = folder.read_run()
    _check_remotes(joined, typed)
    check_room_for(typed["num_workers"])
    names = _next_names(joined, typed["num_workers"], lambda name: not folder.joined_mark(name).exists())
    return plan(joined.settings, folder, names, _overrides(typed, names, typed.get("interface")))


def join(folder: RunFolder, typed: dict[str, Any], listener: Listener) -> JoinedWorkers:
    joined = folder.read_run()
    _check_remotes(joined, typed)
    check_room_for(typed["num_workers"])
    if not is_live(folder) or folder.ending():
        status = read_status(folder)
        raise InputError(f"only a run that is training can be joined, and this one is not: {status.reason}")
    profile.check_versions("this host", profile.versions(), joined.versions)
    interface = _interface(folder, joined, typed.get("interface"))
    if typed.get("gpu"):
        numbered = [f"w-{index}" for index in range(typed["num_workers"])]
        for warning in crowding(joined.settings, numbered, {"gpu": typed["gpu"]}, check_gpus(typed["gpu"])):
            listener.warn(warning)

    listener.before_start(Child(joined.settings))
    try:
        names = _next_names(joined, typed["num_workers"], lambda name: _claim(folder, name))
        agent, overrides = names[0].replace("w-", "join-"), _overrides(typed, names, interface)
        folder.assignment(agent).write(Assignment(socket.gethostname(), names, overrides=overrides))
        (spec,) = plan(joined.settings, folder, [agent])
        return JoinedWorkers(folder, names, agent, psutil.Process(spawn(spec, new_session=True)), listener)
    except OSError as error:
        raise InputError(f"cannot write to {folder.path}: {error.strerror}") from None


def _check_remotes(joined: Manifest, typed: dict[str, Any]) -> None:
    count, remotes = typed["num_workers"], typed.get("remotes", ())
    if remotes and not joined.settings.remotes:
        raise InputError("--remotes: the run's own workers have none")
    if joined.settings.remotes and len(remotes) != count:
        raise InputError(f"--remotes: {count} workers need as many addresses, not {len(remotes)}")


def _interface(folder: RunFolder, joined: Manifest, typed: str | None) -> str:
    home = folder.home.read()
    is_elsewhere = home.network != this_network()
    if joined.settings.num_ps == 0 and not folder.is_home():
        raise InputError(f"with -ps 0 the weights are in the memory of {home.host}, so workers join only there")
    if joined.interface == LOOPBACK:
        if is_elsewhere or typed not in (None, LOOPBACK):
            raise InputError(
                f"the run listens only on the loopback of {home.host}. "
                "To let other hosts join, stop it and resume it with --interface NAME."
            )
        transport = None if joined.spans_hosts else read_status(folder).transport
        if transport and joined.settings.transport != "zmq" and not folder.is_home():
            raise InputError(
                f"only processes beside the monitor, on {home.host}, can enter the run's private network. "
                "To join from another container, stop the run and resume it with --transport zmq."
            )
        if transport == "zmq" and not folder.sockets(joined.launch_id).is_dir():
            raise InputError(f"the run's sockets are in the /dev/shm of {home.host}, so workers join only there")
        return LOOPBACK
    if typed:
        network.check_interface(typed, network.interfaces(), "this host")
    if not is_elsewhere:
        return typed or joined.interface
    wait_until(lambda: folder.record("monitor").read().probe, _SECONDS_TO_REACH_THE_MONITOR)
    if not (probe := folder.record("monitor").read().probe):
        raise InputError("the run's monitor is not up yet")
    if trouble := network.trouble_reaching(probe, joined.launch_id, _SECONDS_TO_REACH_THE_MONITOR):
        raise InputError(f"this host {trouble}")
    return typed or network.interface_towards(probe)


def _next_names(joined: Manifest, count: int, is_ours: Callable[[str], bool]) -> list[str]:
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
