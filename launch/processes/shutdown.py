"""Ending a run: save, then TERM, then KILL."""

import os
import signal
from collections.abc import Mapping

import psutil

from launch.processes.signalling import bury, descendants, find, is_alive, send, wait_until
from worker.run_folder import Ending, RunFolder

_SECONDS_TO_BEGIN_SAVING = 7
_SECONDS_TO_SAVE = 300
_SECONDS_TO_EXIT = 2


def shut_down(folder: RunFolder, ending: Ending, starting: Mapping[str, psutil.Process] | None = None) -> None:
    """Returns when no other process of the run is left. `starting` may not hold their locks yet."""
    folder.end(ending)
    processes = {**(starting or {}), **_others(folder)}
    while processes:
        _end_processes(folder, processes)
        processes = _others(folder)
    folder.remove_shared_memory()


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
        wait_until(lambda: not (is_alive(chief) and folder.record("chief").read().get("saving")), _SECONDS_TO_SAVE)
    _kill_after_grace([*processes.values(), *helpers])
    for process in processes.values():
        bury(process)
    if monitor:
        send(monitor, signal.SIGCONT)
        _kill_after_grace([monitor])


def _kill_after_grace(processes: list[psutil.Process]) -> None:
    if not wait_until(lambda: not any(map(is_alive, processes)), _SECONDS_TO_EXIT):
        for process in processes:
            send(process, signal.SIGKILL)
        wait_until(lambda: not any(map(is_alive, processes)), _SECONDS_TO_EXIT)
