"""Ending a run: save, then TERM, then KILL."""

import contextlib
import os
import signal
from collections.abc import Mapping
from dataclasses import replace

import psutil

from launch.backends.modes import live_job, submitted_job
from launch.backends.signalling import (
    descendants,
    find,
    is_alive,
    kill_after_grace,
    kill_left_behind,
    reap,
    send,
    wait_until,
)
from launch.state.presence import is_live
from launch.supervision.watchdog import Ticker, Watchdog
from worker.common.errors import InputError, RunFailed
from worker.common.machine import this_machine
from worker.run.folder import RunFolder
from worker.run.state import Ending, Home

_SECONDS_TO_BEGIN_SAVING = 7
_SECONDS_TO_SAVE = 300
_SECONDS_TO_EXIT = 2
_SECONDS_FOR_A_JOB_TO_END = 20
_SILENCE_OF_A_LOST_AGENT = 6


def stop_run(folder: RunFolder, ending: Ending, starting: Mapping[str, psutil.Process] | None = None) -> None:
    """As `shut_down`, and the run's batch job does not come back."""
    job = submitted_job(folder)
    if job and job.may_return and (job.is_waiting or not is_live(folder)):
        folder.end(ending)
        job.cancel()
    shut_down(folder, ending, starting)
    if job and not wait_until(lambda: not live_job(folder), _SECONDS_FOR_A_JOB_TO_END):
        job.cancel()
        if not wait_until(lambda: not live_job(folder), _SECONDS_FOR_A_JOB_TO_END):
            raise RunFailed(f"The run's job could not be cancelled, and may yet run. Stop it again. {live_job(folder)}")


def shut_down(folder: RunFolder, ending: Ending, starting: Mapping[str, psutil.Process] | None = None) -> None:
    """Returns when no other process of the run is left. `starting` may not hold their locks yet."""
    folder.end(ending)
    if not folder.is_home():
        # The processes there see the ending, and its monitor does what follows.
        if not wait_until(lambda: not is_live(folder), 2 * _SECONDS_TO_SAVE):
            raise RunFailed(f"The run does not end. Stop it on {folder.home.read().host}.")
        return
    _end_processes(folder, {**(starting or {}), **_others(folder)})
    while processes := _others(folder):
        _end_processes(folder, processes)
    remove_remains(folder)
    with contextlib.suppress(OSError):
        folder.home.write(replace(folder.home.find() or Home(this_machine()), vacated=True))


def remove_remains(folder: RunFolder) -> None:
    """What a run's dead processes have left on this machine: their simulators, and their shared memory."""
    with contextlib.suppress(InputError, OSError):
        kill_left_behind(folder.identity(folder.read_run().launch_id))
    folder.remove_shared_memory()


def is_any_saving(folder: RunFolder, processes: Mapping[str, psutil.Process]) -> bool:
    return any(is_alive(process) and folder.record(name).read().saving for name, process in processes.items())


def _others(folder: RunFolder) -> dict[str, psutil.Process]:
    found = {name: find(pid) for name, pid in folder.live_processes().items() if pid != os.getpid()}
    return {name: process for name, process in found.items() if process}


def _end_processes(folder: RunFolder, processes: dict[str, psutil.Process]) -> None:
    monitor = processes.pop("monitor", None)
    helpers = [helper for process in processes.values() for helper in descendants(process)]
    for name, process in processes.items():
        # The chief and the servers see the ending, and leave by themselves once all is saved.
        if name != "chief" and not name.startswith("ps-"):
            send(process, signal.SIGTERM)
        send(process, signal.SIGCONT)
    if chief := processes.get("chief"):
        wait_until(lambda: not is_alive(chief), _SECONDS_TO_BEGIN_SAVING)
    wait_until(lambda: not any(map(is_alive, processes.values())), _SECONDS_TO_EXIT / 2)
    wait_until(lambda: not is_any_saving(folder, processes), _SECONDS_TO_SAVE)
    kill_after_grace([*processes.values(), *helpers], _SECONDS_TO_EXIT)
    folder.mark_gone("chief")
    for process in processes.values():
        reap(process)
    _wait_for_agents(folder)
    if monitor:
        send(monitor, signal.SIGCONT)
        kill_after_grace([monitor, *descendants(monitor)], _SECONDS_TO_EXIT)


def _wait_for_agents(folder: RunFolder) -> None:
    """Each ends its own processes, also one that cannot be heard from here."""
    states = folder.supervision.read().agents
    silences = {agent: Watchdog() for agent in folder.agents() if states.get(agent) != "lost"}
    for elapsed in Ticker(0.1, limit=_SECONDS_TO_SAVE):
        silences = {
            agent: silence
            for agent, silence in silences.items()
            if folder.is_running(agent)
            and silence.update(folder.record(agent).read(), elapsed) < _SILENCE_OF_A_LOST_AGENT
        }
        if not silences:
            return
