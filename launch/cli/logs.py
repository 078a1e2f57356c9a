"""launch logs."""

import os
import re
import time
from pathlib import Path

from launch.backends.modes import backend_for, live_job
from launch.backends.plan import process_names
from launch.state.presence import is_live
from worker.common.errors import InputError
from worker.common.files import last_lines
from worker.run.contents import PROCESS_NAME
from worker.run.folder import RunFolder

_LINES_OF_ONE_LOG, _LINES_OF_EACH_LOG = 1000, 10


def is_process_name(word: str) -> bool:
    return bool(re.fullmatch(PROCESS_NAME, word)) and not RunFolder(word).run_json.exists()


def run(folder: RunFolder, name: str | None, follow: bool) -> None:
    settings = folder.read_run().settings
    assignments = folder.assignments()
    hosted = [each for agent in assignments for each in (agent, *assignments[agent].names)]
    job = ["job"] if backend_for(settings).is_scheduler else []
    names = list(dict.fromkeys([*process_names(settings), *hosted, *job]))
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
        follow = bool(is_live(folder) or live_job(folder))
        folder.refresh()
        for each, path in paths.items():
            if _size(path) > offsets[each]:
                with path.open("rb") as file:
                    file.seek(offsets[each])
                    whole_lines, newline, _ = file.read().rpartition(b"\n")
                offsets[each] += len(whole_lines + newline)
                show(each, whole_lines.decode(errors="replace"))
        time.sleep(0.25)


def _size(path: Path) -> int:
    """Of the open file: NFS may answer a plain stat from its cache for a minute."""
    try:
        with path.open("rb") as file:
            return file.seek(0, os.SEEK_END)
    except FileNotFoundError:
        return 0
