"""launch join."""

import shlex
from typing import Any

from launch.cli.listener import TerminalListener
from launch.runs import join
from launch.views.terminal import err, out
from worker.run.folder import RunFolder


def run(folder: RunFolder, typed: dict[str, Any], dry_run: bool, wait: bool) -> int:
    if dry_run:
        specs = join.dry_run(folder, typed)
        out.print(f"# Dry run. These workers would join {folder.path}, under an agent on this host.")
        for spec in specs:
            out.print(spec.command_line())
        return 0
    workers = join.join(folder, typed, TerminalListener())
    first, *others = workers.names
    label = f"{first} to {others[-1]}" if others else first
    err.print(f"Starting {label}…")
    if workers.until_ready():
        out.print(f"{label} joined {folder.path}", style="green")
        out.print(f"  Status launch status {shlex.quote(str(folder.path))}")
        out.print(f"  Leave  {'Ctrl-C' if wait else f'kill {workers.process.pid}'}")
        if not wait:
            return 0
    ending = workers.until_gone()
    out.print(f"{label} left" + (f". The run has {ending.state}: {ending.reason}" if ending else "."))
    return int(ending is not None and ending.state == "failed")
