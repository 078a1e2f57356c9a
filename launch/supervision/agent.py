"""host-N and join-N: the monitor's deputy on one host, however it got there: by ssh, srun or `launch join`."""

import logging
import os
import signal
import time
from dataclasses import replace

from launch.backends import network
from launch.backends.plan import AGENT_PID, is_worker, plan
from launch.backends.signalling import bury, descendants, exit_when, is_alive, send, wait_until
from launch.backends.spawn import SpawnBackend
from launch.state.assignments import Orders, is_joined, read_orders
from launch.state.presence import signs_of_life
from launch.supervision.supervisor import Supervisor
from launch.supervision.watchdog import Silence, Ticker
from worker.common.errors import InputError, RunFailure
from worker.common.signals import StopSignal
from worker.run.folder import LOOPBACK, RunFolder
from worker.run.heartbeat import INTERVAL, Heartbeat

log = logging.getLogger(__name__)

_SILENCE_OF_A_DEAD_MONITOR = 1.5
_SECONDS_TO_EXIT = 2.0
_SECONDS_FOR_THE_LAST_SAVE = 300.0


def run(folder: RunFolder, name: str, heartbeat: Heartbeat) -> None:
    stop = StopSignal()
    if not (orders := read_orders(folder, name)):
        raise InputError(f"{name} has no orders")
    agent = Agent(folder, name, heartbeat, orders)
    try:
        log.info("Leaving: %s.", agent.serve(stop))
    except RunFailure as failure:
        # The run did without joined workers before, and can again.
        kind = InputError if is_joined(name) else RunFailure
        raise kind(f"on {orders.host}, {failure}") from None
    finally:
        agent.end_processes()


class Agent:
    def __init__(self, folder: RunFolder, name: str, heartbeat: Heartbeat, orders: Orders) -> None:
        self._folder = folder
        self._name = name
        self._heartbeat = heartbeat
        self._orders = orders
        self._run = folder.read_run()
        self._timeout = self._run.settings.host_timeout
        self._supervisor = Supervisor(folder, name, SpawnBackend(new_session=False), folder.report(name))
        self._home, self._monitor = Silence(), Silence()
        self._overrides = orders.overrides
        self._is_replaced = False
        self._in_touch_at = time.monotonic()
        if orders.beacon:
            if trouble := network.trouble_reaching(orders.beacon, self._run.launch_id, self._timeout):
                raise InputError(f"{orders.host} {trouble}")
            interface = self._interface(orders.beacon)
            self._overrides = {"interface": interface}
            heartbeat.publish(beacon=network.light_beacon(interface, self._run.launch_id))
            # The monitor moves this host's servers a little after the same time. By then they must be gone.
            exit_when(lambda: time.monotonic() - self._in_touch_at > self._timeout)

    def serve(self, stop: StopSignal) -> str:
        """Returns why it is time to leave."""
        for elapsed in Ticker(INTERVAL):
            orders = read_orders(self._folder, self._name) or self._orders
            if orders.attempt != self._orders.attempt or set(self._orders.names) - set(orders.names):
                self._is_replaced = True
                return "the monitor has given this connection up"
            if orders.dump_stacks and not self._orders.dump_stacks:
                self._supervisor.dump_stacks()
            self._orders = orders
            if stop.received_at:
                return f"received {stop.name}"
            if self._folder.ending():
                return "the run is ending"
            if not self._keep_in_touch(elapsed):
                break
            specs = plan(self._run.settings, self._folder, orders.names, self._overrides)
            tie = {AGENT_PID: str(os.getpid())}
            self._supervisor.take_on(replace(spec, environment=spec.environment | tie) for spec in specs)
            self._supervisor.tick(elapsed)
        return "the monitor and the chief are silent"

    def end_processes(self) -> None:
        """Workers go at once. Servers leave by themselves when the chief has saved."""
        processes = self._supervisor.processes()
        everything = [*processes.values(), *(each for process in processes.values() for each in descendants(process))]
        if not self._is_replaced:
            servers = [process for name, process in processes.items() if not is_worker(name)]
            for process in processes.values():
                send(process, signal.SIGTERM, signal.SIGCONT)
            for elapsed in Ticker(0.1, limit=_SECONDS_FOR_THE_LAST_SAVE):
                is_needed = any(map(is_alive, servers)) and self._folder.is_running("chief")
                if not (is_needed and self._keep_in_touch(elapsed)):
                    break
            wait_until(lambda: not any(map(is_alive, processes.values())), _SECONDS_TO_EXIT)
        for process in everything:
            send(process, signal.SIGKILL)
        wait_until(lambda: not any(map(is_alive, everything)), _SECONDS_TO_EXIT)
        for process in processes.values():
            bury(process)

    def _keep_in_touch(self, elapsed: float) -> bool:
        """Beats only while the network works, so a partition is noticed even if the folder stays in reach."""
        signs = signs_of_life(self._folder)
        # A dead monitor has no beacon, but moves no server either. Training goes on without it.
        is_monitor_dead = self._monitor.update(signs[0], elapsed) > _SILENCE_OF_A_DEAD_MONITOR
        beacon = self._orders.beacon
        if not beacon or is_monitor_dead or not network.trouble_reaching(beacon, self._run.launch_id, 1.5):
            self._in_touch_at = time.monotonic()
            self._heartbeat.publish(ready=True, attempt=self._orders.attempt)
        return self._home.update(signs, elapsed) < self._timeout

    def _interface(self, beacon: network.Address) -> str:
        if self._run.interface == LOOPBACK:
            return LOOPBACK
        return self._run.settings.interface or network.interface_towards(beacon)
