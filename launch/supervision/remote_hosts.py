"""The monitor's view of the other hosts: starting their agents, noticing their loss, and moving their servers."""

import contextlib
import logging
import subprocess
import time
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from launch.backends import network
from launch.backends.modes import backend_for
from launch.backends.placement import HOME, first_assignments
from launch.backends.plan import is_server, process_names
from launch.backends.remote import script_for, start_on
from launch.backends.signalling import wait_until
from launch.supervision.watchdog import Watchdog
from worker.common.errors import RunFailed
from worker.common.files import last_lines
from worker.run.folder import RunFolder, is_joined
from worker.run.manifest import LOOPBACK, Manifest
from worker.run.state import Assignment

log = logging.getLogger(__name__)

_GRACE = 2.0
"""On top of --host-timeout, after which an agent that is cut off has killed its processes."""
_SECONDS_TO_CONNECT = 120.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 15.0

State = Literal["starting", "running", "lost", "left"]


@dataclass
class RemoteHost:
    agent: str
    assignment: Assignment
    state: State = "starting"
    """Only a joined agent can have left."""
    watchdog: Watchdog = field(default_factory=Watchdog)
    client: subprocess.Popen[bytes] | None = None
    """Its ssh or srun."""
    seconds: float = 0.0
    """Since the client started, or ended."""
    pause: float = 0.0
    """Between the end of one client and the start of the next."""


class RemoteHosts:
    def __init__(self, folder: RunFolder, run: Manifest) -> None:
        self._folder = folder
        self._run = run
        # An earlier monitor may have moved servers.
        assignments = first_assignments(run) | folder.assignments()
        self._remotes = {agent: RemoteHost(agent, each) for agent, each in assignments.items()}
        away = {name for each in assignments.values() for name in each.names}
        self.at_home = [name for name in process_names(run.settings)[1:] if name not in away]
        is_open = run.interface != LOOPBACK or any(not is_joined(agent) for agent in assignments)
        self.probe = network.serve_probe(run.interface, run.launch_id) if is_open else None

    def states(self) -> dict[str, str]:
        return {agent: remote.state for agent, remote in self._remotes.items()}

    def elsewhere(self) -> list[str]:
        """The processes that agents run, or will run again."""
        present = [each for each in self._remotes.values() if each.state == "running" or not is_joined(each.agent)]
        return [name for remote in present for name in remote.assignment.names]

    def tick(self, elapsed: float, has_trained: bool) -> None:
        """Raises `RunFailed` if a host is lost before training has begun."""
        if self._folder.ending():
            return
        for agent in self._folder.agents():
            if agent not in self._remotes and (assignment := self._folder.assignment(agent).find()):
                log.info("%s joins with %s.", assignment.host, ", ".join(assignment.names))
                self._remotes[agent] = RemoteHost(agent, assignment)
        for remote in self._remotes.values():
            if remote.state != "left":
                self._listen(remote, elapsed, has_trained)
            if not is_joined(remote.agent):
                self._supervise(remote, elapsed, has_trained)

    def dump_stacks(self) -> None:
        for remote in self._remotes.values():
            self._assign(remote, dump_stacks=True)
        time.sleep(1.5 if self._remotes else 0)

    def troubles(self) -> str:
        lost = [remote.assignment.host for remote in self._remotes.values() if remote.state == "lost"]
        return f"Lost hosts: {', '.join(lost)}. " if lost else ""

    def hang_up(self) -> None:
        clients = [remote.client for remote in self._remotes.values() if remote.client]
        wait_until(lambda: all(client.poll() is not None for client in clients), 1)
        for client in clients:
            _end(client)

    def _listen(self, remote: RemoteHost, elapsed: float, has_trained: bool) -> None:
        facts = self._folder.record(remote.agent).read()
        is_current = facts.ready and facts.attempt == remote.assignment.attempt and not facts.gone
        silence = remote.watchdog.update(facts if is_current else None, elapsed)
        if is_joined(remote.agent) and facts.pid and not self._folder.is_running(remote.agent):
            self._declare(remote, "left")
        elif not silence and (remote.client or is_joined(remote.agent)):
            if remote.state == "starting" and not has_trained and facts.probe:
                self._check_way_there(remote, facts.probe)
            self._declare(remote, "running")
            remote.pause = 0.0
        elif silence > (_SECONDS_TO_CONNECT if remote.state == "starting" else self._patience()):
            self._declare(remote, "lost")

    def _check_way_there(self, remote: RemoteHost, probe: network.Address) -> None:
        """A firewall that lets only ssh in would otherwise look like a run that never starts."""
        seconds, host = self._run.settings.host_timeout, remote.assignment.host
        if trouble := network.trouble_reaching(probe, self._run.launch_id, seconds, host):
            raise RunFailed(f"The monitor {trouble}")

    def _supervise(self, remote: RemoteHost, elapsed: float, has_trained: bool) -> None:
        remote.seconds += elapsed
        if client := remote.client:
            # A client that has never got through has its own time to do so.
            is_silent = remote.state == "lost" and (not remote.pause or remote.seconds > _SECONDS_TO_CONNECT)
            if is_silent or client.poll() is not None:
                self._disconnect(remote, has_trained)
        elif remote.seconds >= remote.pause:
            self._connect(remote, has_trained)
        if remote.state == "lost" and remote.watchdog.seconds > self._patience():
            self._move_servers(remote)

    def _connect(self, remote: RemoteHost, has_trained: bool) -> None:
        backend = backend_for(self._run.settings)
        self._assign(remote, attempt=remote.assignment.attempt + 1, probe=self.probe)
        (spec,) = backend.plan(self._folder, [remote.agent])
        script = script_for(spec.argv, backend, spec.environment)
        remote.seconds = 0.0
        try:
            with spec.log.open("ab") as output:
                remote.client = start_on(remote.assignment.host, backend, script, output)
        except OSError as error:
            log.warning("Cannot connect to %s: %s", remote.assignment.host, error)
            self._disconnect(remote, has_trained)

    def _disconnect(self, remote: RemoteHost, has_trained: bool) -> None:
        if remote.client:
            _end(remote.client)
        remote.client, remote.seconds = None, 0.0
        remote.pause = min(max(2 * remote.pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        self._assign(remote, attempt=remote.assignment.attempt + 1)
        self._declare(remote, "lost")
        if not has_trained:
            said = last_lines(self._folder.log(self._run.settings.session, remote.agent), 5)
            error = self._folder.record(remote.agent).read().error
            raise RunFailed(f"{remote.assignment.host} was lost during start-up:\n{error or said}")

    def _move_servers(self, lost: RemoteHost) -> None:
        """Each goes to the host with the fewest, or to the monitor's if there is no other."""
        hosts = [each for each in self._remotes.values() if each.state == "running" and not is_joined(each.agent)]
        for name in filter(is_server, lost.assignment.names):
            self._assign(lost, names=[other for other in lost.assignment.names if other != name])
            self._folder.mark_gone(name)
            target = min(hosts, key=lambda host: sum(map(is_server, host.assignment.names)), default=None)
            if target:
                self._assign(target, names=[*target.assignment.names, name])
            else:
                self.at_home.append(name)
            log.warning(
                "%s moves from %s to %s.", name, lost.assignment.host, target.assignment.host if target else HOME
            )

    def _assign(self, remote: RemoteHost, **changes: Any) -> None:
        remote.assignment = replace(remote.assignment, **changes)
        with contextlib.suppress(OSError):
            self._folder.assignment(remote.agent).write(remote.assignment)

    def _declare(self, remote: RemoteHost, state: State) -> None:
        if remote.state != state:
            log.info("%s (%s): %s.", remote.assignment.host, remote.agent, state)
        remote.state = state

    def _patience(self) -> float:
        return self._run.settings.host_timeout + _GRACE


def _end(client: subprocess.Popen[bytes]) -> None:
    """TERM first, on which srun ends its step."""
    client.terminate()
    if not wait_until(lambda: client.poll() is not None, 0.5):
        client.kill()
        client.wait()
