"""host-N and join-N: the supervisor of one host, however it got there: by ssh, srun or `launch join`."""

import logging
import os
import signal
from dataclasses import replace

from launch.backends import network
from launch.backends.background import Child
from launch.backends.modes import backend_for
from launch.backends.plan import AGENT_PID, is_worker
from launch.backends.signalling import descendants, exit_when, is_alive, kill_left_behind, reap, send, wait_until
from launch.state.presence import signs_of_life
from launch.supervision.shutdown import is_any_saving
from launch.supervision.supervisor import Supervisor
from launch.supervision.watchdog import Ticker, Watchdog
from worker.common.clock import awake_time
from worker.common.errors import InputError, RunFailed
from worker.common.signals import StopSignal
from worker.run.folder import RunFolder, is_joined
from worker.run.heartbeat import INTERVAL, Heartbeat
from worker.run.manifest import LOOPBACK
from worker.run.state import Assignment

log = logging.getLogger(__name__)

_SILENCE_OF_A_DEAD_MONITOR = 1.5
_SECONDS_TO_EXIT = 2.0
_SECONDS_FOR_THE_LAST_SAVE = 300.0


def run(folder: RunFolder, name: str, heartbeat: Heartbeat) -> None:
    stop = StopSignal()
    if not (assignment := folder.assignment(name).find()):
        raise InputError(f"{name} has no assignment")
    agent = Agent(folder, name, heartbeat, assignment)
    try:
        log.info("Leaving: %s.", agent.serve(stop))
    except RunFailed as failure:
        # The run did without joined workers before, and can again.
        kind = InputError if is_joined(name) else RunFailed
        raise kind(f"on {assignment.host}, {failure}") from None
    finally:
        agent.end_processes()


class Agent:
    def __init__(self, folder: RunFolder, name: str, heartbeat: Heartbeat, assignment: Assignment) -> None:
        self._folder = folder
        self._name = name
        self._heartbeat = heartbeat
        self._assignment = assignment
        self._run = folder.read_run()
        self._timeout = self._run.settings.host_timeout
        self._supervisor = Supervisor(folder, name, Child(self._run.settings), folder.report(name))
        self._home, self._monitor = Watchdog(), Watchdog()
        self._overrides = assignment.overrides
        self._is_replaced = False
        self._in_touch_at = awake_time()
        if assignment.probe:
            if trouble := network.trouble_reaching(assignment.probe, self._run.launch_id, self._timeout):
                raise InputError(f"{assignment.host} {trouble}")
            interface = self._interface(assignment.probe)
            self._overrides = {"interface": interface}
            heartbeat.publish(probe=network.serve_probe(interface, self._run.launch_id))
            # The monitor moves this host's servers a little after the same time. By then they must be gone.
            exit_when(lambda: awake_time() - self._in_touch_at > self._timeout)

    def serve(self, stop: StopSignal) -> str:
        """Returns why it is time to leave."""
        planned = None
        for elapsed in Ticker(INTERVAL, sleep=self._supervisor.pause, clock=awake_time):
            assignment = self._folder.assignment(self._name).find() or self._assignment
            if assignment.attempt != self._assignment.attempt or set(self._assignment.names) - set(assignment.names):
                self._is_replaced = True
                return "the monitor has given this connection up"
            if assignment.dump_stacks and not self._assignment.dump_stacks:
                self._supervisor.dump_stacks()
            self._assignment = assignment
            if stop.received_at:
                return f"received {stop.name}"
            if self._folder.ending():
                return "the run is ending"
            if not self._keep_in_touch(elapsed):
                break
            if assignment.names != planned:
                specs = backend_for(self._run.settings).plan(self._folder, assignment.names, self._overrides)
                tie, planned = {AGENT_PID: str(os.getpid())}, assignment.names
                self._supervisor.take_on(replace(spec, environment=spec.environment | tie) for spec in specs)
            self._supervisor.tick(elapsed, {})
        return "the monitor and the chief are silent"

    def end_processes(self) -> None:
        """Workers save and go. Servers leave by themselves when the chief has saved."""
        processes = self._supervisor.processes()
        everything = [*processes.values(), *(each for process in processes.values() for each in descendants(process))]
        if not self._is_replaced:
            servers = [process for name, process in processes.items() if not is_worker(name)]
            for process in processes.values():
                send(process, signal.SIGTERM, signal.SIGCONT)
            wait_until(lambda: not any(map(is_alive, processes.values())), _SECONDS_TO_EXIT / 2)
            for elapsed in Ticker(0.1, limit=_SECONDS_FOR_THE_LAST_SAVE):
                is_needed = any(map(is_alive, servers)) and self._folder.is_running("chief")
                if not ((is_needed or is_any_saving(self._folder, processes)) and self._keep_in_touch(elapsed)):
                    break
            wait_until(lambda: not any(map(is_alive, processes.values())), _SECONDS_TO_EXIT)
        for process in everything:
            send(process, signal.SIGKILL)
        wait_until(lambda: not any(map(is_alive, everything)), _SECONDS_TO_EXIT)
        for process in processes.values():
            reap(process)
        kill_left_behind(self._supervisor.identity, processes)
        self._supervisor.close()

    def _keep_in_touch(self, elapsed: float) -> bool:
        """Beats only while the network works, so a partition is noticed even if the folder stays in reach."""
        signs = signs_of_life(self._folder)
        # A dead monitor has no probe, but moves no server either. Training goes on without it.
        is_monitor_dead = self._monitor.update(signs[0], elapsed) > _SILENCE_OF_A_DEAD_MONITOR
        probe = self._assignment.probe
        if not probe or is_monitor_dead or not network.trouble_reaching(probe, self._run.launch_id, 1.5):
            self._in_touch_at = awake_time()
            self._heartbeat.publish(ready=True, attempt=self._assignment.attempt)
        return self._home.update(signs, elapsed) < self._timeout

    def _interface(self, probe: network.Address) -> str:
        if self._run.interface == LOOPBACK:
            return LOOPBACK
        return self._run.settings.interface or network.interface_towards(probe)
