"""launch status, stop, logs and presets."""

import json
import os
import re
import time
from pathlib import Path

from rich.table import Table

from launch.hosts import slurm
from launch.hosts.orders import all_orders
from launch.presence import is_live
from launch.processes.plan import process_names
from launch.processes.shutdown import shut_down, stop_run
from launch.processes.signalling import wait_until
from launch.status import read_status
from launch.views.dashboard import dashboard
from launch.views.follow import report_ending
from launch.views.terminal import out
from worker.errors import InputError
from worker.files import last_lines
from worker.presets import shipped_presets
from worker.run_folder import KILLED, PROCESS_NAME, Ending, RunFolder

_LINES_OF_ONE_LOG, _LINES_OF_EACH_LOG = 1000, 10


def status(folder: RunFolder, as_json: bool) -> None:
    current = read_status(folder)
    if as_json:
        print(json.dumps(current.to_json(), indent=2))
    else:
        out.print(dashboard(current, out.width), soft_wrap=False)


def stop(folder: RunFolder, launch_id: str | None) -> int:
    if launch_id and folder.read_run().launch_id != launch_id:
        raise InputError(f"{folder.path} now holds another launch, which was left alone")
    # A launch that is under way has not yet started what must be stopped.
    wait_until(lambda: folder.live_processes() or folder.launch_lock.holder() is None, 30)
    job = slurm.submitted_job(folder)
    if not (job and job.may_return) and not is_live(folder):
        out.print(f"Nothing is running: the run has {read_status(folder).state}.")
        if any(map(folder.is_running, folder.agents())):
            shut_down(folder, KILLED)
        folder.remove_shared_memory()
        return 0
    stop_run(folder, Ending("stopped", "asked to stop"))
    wait_until(lambda: folder.launch_lock.holder() is None, 5)
    return report_ending(read_status(folder))


def is_process_name(word: str) -> bool:
    return bool(re.fullmatch(PROCESS_NAME, word)) and not RunFolder(word).run_json.exists()


def logs(folder: RunFolder, name: str | None, follow: bool) -> None:
    settings = folder.read_run().settings
    orders = all_orders(folder)
    hosted = [each for agent in orders for each in (agent, *orders[agent].names)]
    names = list(dict.fromkeys([*process_names(settings), *hosted, *(["job"] if settings.mode == "slurm" else [])]))
    if name and name not in names:
        raise InputError(f"the run has no process {name!r}, only {', '.join(names)}")
    paths = {each: folder.log(settings.session, each) for each in ([name] if name else names)}

    def show(each: str, text: str) -> None:
        for line in text.splitlines():
            print(line if name else f"{each:<8}| {line}", flush=True)

    offsets = {each: _size(path) for each, path in paths.items()}
    for each, path in paths.items():
        show(each, last_lines(path, _LINES_OF_ONE_LOG if name else _LINES_OF_EACH_LOG))
    while follow:
        follow = bool(is_live(folder) or slurm.live_job(folder))
        folder.refresh()
        for each, path in paths.items():
            if _size(path) > offsets[each]:
                with path.open("rb") as file:
                    file.seek(offsets[each])
                    whole_lines, newline, _ = file.read().rpartition(b"\n")
                offsets[each] += len(whole_lines + newline)
                show(each, whole_lines.decode(errors="replace"))
        time.sleep(0.25)


def presets() -> None:
    table = Table("preset", "what it trains", box=None, pad_edge=False)
    table.columns[0].no_wrap = True
    for name, description in shipped_presets().items():
        table.add_row(name, description)
    out.print(table, soft_wrap=False)


def _size(path: Path) -> int:
    """Of the open file: NFS may answer a plain stat from its cache for a minute."""
    try:
        with path.open("rb") as file:
            return file.seek(0, os.SEEK_END)
    except FileNotFoundError:
        return 0
