"""launch status, stop, logs and presets."""

import json
import re
import time
from pathlib import Path

from rich.table import Table

from launch.processes.plan import process_names
from launch.processes.shutdown import shut_down
from launch.processes.signalling import wait_until
from launch.status import read_status
from launch.views.dashboard import dashboard
from launch.views.follow import report_ending
from launch.views.terminal import out
from worker.errors import InputError
from worker.files import last_lines
from worker.presets import shipped_presets
from worker.run_folder import PROCESS_NAME, Ending, RunFolder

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
    wait_until(lambda: folder.live_processes() or not folder.launch_lock.holder(), 30)
    if not folder.live_processes():
        out.print(f"Nothing is running: the run has {read_status(folder).state}.")
        folder.remove_shared_memory()
        return 0
    shut_down(folder, Ending("stopped", "asked to stop"))
    wait_until(lambda: not folder.launch_lock.holder(), 5)
    return report_ending(read_status(folder))


def is_process_name(word: str) -> bool:
    return bool(re.fullmatch(PROCESS_NAME, word)) and not RunFolder(word).run_json.exists()


def logs(folder: RunFolder, name: str | None, follow: bool) -> None:
    settings = folder.read_run().settings
    names = process_names(settings)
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
        follow = bool(folder.live_processes())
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
    return path.stat().st_size if path.exists() else 0
