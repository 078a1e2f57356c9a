"""The monitor's view of the other hosts: starting their agents, noticing their loss, and moving their servers."""

import contextlib
import logging
import subprocess
import time
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from launch.backends import network
from launch.backends import ssh as remote
from launch.backends.placement import HOME, shares
from launch.backends.plan import is_server, plan, process_names
from launch.backends.signalling import wait_until
from launch.state.assignments import Orders, all_orders, is_joined, read_orders
from launch.supervision.watchdog import Silence
from worker.common.errors import RunFailure
from worker.common.files import last_lines
from worker.run.folder import LOOPBACK, Run, RunFolder

log = logging.getLogger(__name__)

_GRACE = 2.0
"""On top of --host-timeout, after which an agent that is cut off has killed its processes."""
_SECONDS_TO_CONNECT = 120.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 15.0

State = Literal["starting", "running", "lost", "left"]


@dataclass
class Outpost:
    agent: str
    orders: Orders
    state: State = "starting"
    """Only a joined agent can have left."""
    silence: Silence = field(default_factory=Silence)
    client: subprocess.Popen[bytes] | None = None
    """Its ssh or srun."""
    seconds: float = 0.0
    """Since the client started, or ended."""
    pause: float = 0.0
    """Between the end of one client and the start of the next."""


def first_orders(run: Run) -> dict[str, Orders]:
    others = [(host, names) for host, names in shares(run.settings, run.hosts).items() if host != HOME]
    return {f"host-{index}": Orders(host, names) for index, (host, names) in enumerate(others)}


class Fleet:
    def __init__(self, folder: RunFolder, run: Run) -> None:
        self._folder = folder
        self._run = run
        # An earlier monitor may have moved servers.
        orders = first_orders(run) | all_orders(folder)
        self._outposts = {agent: Outpost(agent, each) for agent, each in orders.items()}
        away = {name for each in orders.values() for name in each.names}
        self.at_home = [name for name in process_names(run.settings)[1:] if name not in away]
        is_open = run.interface != LOOPBACK or any(not is_joined(agent) for agent in orders)
        self.beacon = network.light_beacon(run.interface, run.launch_id) if is_open else None

    def states(self) -> dict[str, str]:
        return {agent: outpost.state for agent, outpost in self._outposts.items()}

    def elsewhere(self) -> list[str]:
        """The processes that agents run, or will run again."""
        present = [each for each in self._outposts.values() if each.state == "running" or not is_joined(each.agent)]
        return [name for outpost in present for name in outpost.orders.names]

    def tick(self, elapsed: float, has_trained: bool) -> None:
        """Raises `RunFailure` if a host is lost before training has begun."""
        if self._folder.ending():
            return
        for agent in self._folder.agents():
            if agent not in self._outposts and (orders := read_orders(self._folder, agent)):
                log.info("%s joins with %s.", orders.host, ", ".join(orders.names))
                self._outposts[agent] = Outpost(agent, orders)
        for outpost in self._outposts.values():
            if outpost.state != "left":
                self._listen(outpost, elapsed, has_trained)
            if not is_joined(outpost.agent):
                self._tend(outpost, elapsed, has_trained)

    def dump_stacks(self) -> None:
        for outpost in self._outposts.values():
            self._order(outpost, dump_stacks=True)
        time.sleep(1.5 if self._outposts else 0)

    def troubles(self) -> str:
        lost = [outpost.orders.host for outpost in self._outposts.values() if outpost.state == "lost"]
        return f"Lost hosts: {', '.join(lost)}. " if lost else ""

    def hang_up(self) -> None:
        clients = [outpost.client for outpost in self._outposts.values() if outpost.client]
        wait_until(lambda: all(client.poll() is not None for client in clients), 1)
        for client in clients:
            _end(client)

    def _listen(self, outpost: Outpost, elapsed: float, has_trained: bool) -> None:
        facts = self._folder.record(outpost.agent).read()
        is_current = facts.get("ready") and facts.get("attempt") == outpost.orders.attempt and not facts.get("gone")
        silence = outpost.silence.update(facts if is_current else None, elapsed)
        if is_joined(outpost.agent) and facts and not self._folder.is_running(outpost.agent):
            self._declare(outpost, "left")
        elif not silence and (outpost.client or is_joined(outpost.agent)):
            if outpost.state == "starting" and not has_trained and "beacon" in facts:
                self._check_way_there(outpost, facts["beacon"])
            self._declare(outpost, "running")
            outpost.pause = 0.0
        elif silence > (_SECONDS_TO_CONNECT if outpost.state == "starting" else self._patience()):
            self._declare(outpost, "lost")

    def _check_way_there(self, outpost: Outpost, beacon: network.Address) -> None:
        """A firewall that lets only ssh in would otherwise look like a run that never starts."""
        seconds, host = self._run.settings.host_timeout, outpost.orders.host
        if trouble := network.trouble_reaching(beacon, self._run.launch_id, seconds, host):
            raise RunFailure(f"The monitor {trouble}")

    def _tend(self, outpost: Outpost, elapsed: float, has_trained: bool) -> None:
        outpost.seconds += elapsed
        if client := outpost.client:
            # A client that has never got through has its own time to do so.
            is_silent = outpost.state == "lost" and (not outpost.pause or outpost.seconds > _SECONDS_TO_CONNECT)
            if is_silent or client.poll() is not None:
                self._disconnect(outpost, has_trained)
        elif outpost.seconds >= outpost.pause:
            self._connect(outpost, has_trained)
        if outpost.state == "lost" and outpost.silence.seconds > self._patience():
            self._move_servers(outpost)

    def _connect(self, outpost: Outpost, has_trained: bool) -> None:
        settings = self._run.settings
        self._order(outpost, attempt=outpost.orders.attempt + 1, beacon=self.beacon)
        (spec,) = plan(settings, self._folder, [outpost.agent])
        script = remote.script_for(spec.argv, settings, spec.environment)
        outpost.seconds = 0.0
        try:
            with spec.log.open("ab") as output:
                outpost.client = remote.start_on(outpost.orders.host, settings, script, output)
        except OSError as error:
            log.warning("Cannot connect to %s: %s", outpost.orders.host, error)
            self._disconnect(outpost, has_trained)

    def _disconnect(self, outpost: Outpost, has_trained: bool) -> None:
        if outpost.client:
            _end(outpost.client)
        outpost.client, outpost.seconds = None, 0.0
        outpost.pause = min(max(2 * outpost.pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        self._order(outpost, attempt=outpost.orders.attempt + 1)
        self._declare(outpost, "lost")
        if not has_trained:
            said = last_lines(self._folder.log(self._run.settings.session, outpost.agent), 5)
            error = self._folder.record(outpost.agent).read().get("error")
            raise RunFailure(f"{outpost.orders.host} was lost during start-up:\n{error or said}")

    def _move_servers(self, lost: Outpost) -> None:
        """Each goes to the host with the fewest, or to the monitor's if there is no other."""
        hosts = [each for each in self._outposts.values() if each.state == "running" and not is_joined(each.agent)]
        for name in filter(is_server, lost.orders.names):
            self._order(lost, names=[other for other in lost.orders.names if other != name])
            self._folder.mark_gone(name)
            target = min(hosts, key=lambda host: sum(map(is_server, host.orders.names)), default=None)
            if target:
                self._order(target, names=[*target.orders.names, name])
            else:
                self.at_home.append(name)
            log.warning("%s moves from %s to %s.", name, lost.orders.host, target.orders.host if target else HOME)

    def _order(self, outpost: Outpost, **changes: Any) -> None:
        outpost.orders = replace(outpost.orders, **changes)
        with contextlib.suppress(OSError):
            outpost.orders.write(self._folder, outpost.agent)

    def _declare(self, outpost: Outpost, state: State) -> None:
        if outpost.state != state:
            log.info("%s (%s): %s.", outpost.orders.host, outpost.agent, state)
        outpost.state = state

    def _patience(self) -> float:
        return self._run.settings.host_timeout + _GRACE


def _end(client: subprocess.Popen[bytes]) -> None:
    """TERM first, on which srun ends its step."""
    client.terminate()
    if not wait_until(lambda: client.poll() is not None, 0.5):
        client.kill()
        client.wait()
