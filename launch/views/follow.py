"""Staying with a run in the foreground: through its start, or to its end."""

import contextlib
import shlex
import time

import psutil
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from launch.processes.shutdown import shut_down
from launch.processes.signalling import is_alive
from launch.status import Status, read_status
from launch.views.dashboard import Screen, summary_line
from launch.views.terminal import err, out
from worker.files import last_lines
from worker.run_folder import KILLED, Ending, RunFolder
from worker.scores import best_first
from worker.settings import Settings, cores
from worker.signals import StopSignal

_SECONDS_BETWEEN_LINES = 10


def follow(folder: RunFolder, monitor: psutil.Process, stop: StopSignal, wait: bool) -> int:
    """Returns the exit status."""
    status = _through_start(folder, monitor, stop)
    if status.is_live and not folder.is_over() and not stop.received_at:
        _say_how_to_watch(status)
        if not wait:
            return 0
        _to_the_end(folder, stop)
    if stop.received_at:
        err.print("Saving and stopping…")
    ending = Ending("stopped", f"the launcher received {stop.name}") if stop.received_at else KILLED
    shut_down(folder, ending, {"monitor": monitor})
    return report_ending(read_status(folder))


def report_ending(status: Status) -> int:
    if status.state == "failed":
        err.print(f"The run failed at step {status.step:,}. Its logs are in {status.folder.path}", style="red")
        err.print(status.reason)
        return 1
    for warning in status.warnings:
        err.print(warning, style="yellow")
    saved = "before its first checkpoint" if status.checkpoint_step is None else f"at step {status.checkpoint_step:,}"
    out.print(f"The run {status.state} {saved}: {status.reason}.")
    if status.scores:
        best = best_first(status.scores)[0]
        out.print(f"Best score {best.reward:.2f} ± {best.stderr:.2f}, at step {best.step:,}.")
    next_command = "eval" if status.state == "finished" else "resume"
    out.print(f"Next: launch {next_command} {shlex.quote(str(status.folder.path))}")
    return int(status.last_save_failed)


def _through_start(folder: RunFolder, monitor: psutil.Process, stop: StopSignal) -> Status:
    columns = SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as progress:
        bar, stage = progress.add_task(""), None
        while True:
            status = read_status(folder)
            total, ready = (len(status.processes), sum(p.state in ("running", "exited") for p in status.processes))
            if (ready == total and status.state == "running") or stop.received_at or folder.is_over():
                return status
            if not is_alive(monitor):
                log = folder.log(status.settings.session, "monitor")
                folder.end(Ending("failed", f"The monitor died during start-up:\n{last_lines(log, 20)}"))
            previous, stage = (
                stage,
                "Waiting for the first update" if ready == total else f"Starting {total} processes",
            )
            progress.update(bar, description=stage, total=total + 1, completed=ready)
            if stage != previous and not err.is_terminal:
                err.print(f"{stage}…")
            time.sleep(0.2)


def _say_how_to_watch(status: Status) -> None:
    settings, path = status.settings, shlex.quote(str(status.folder.path))
    out.print(f"{settings.alg} is training on {settings.env_id}, in {status.folder.path}", style="green")
    hints = {
        "Watch": f"tmux attach -t {settings.session}" if settings.mode == "tmux" else f"launch logs {path} -f",
        "Status": f"launch status {path}",
        "Curves": status.tensorboard,
        "Stop": f"launch stop {path}",
    }
    for purpose, hint in hints.items():
        if hint:
            out.print(f"  {purpose:<7}{hint}")
    for note in [*status.warnings, *_crowding(settings)]:
        err.print(note, style="yellow")


def _crowding(settings: Settings) -> list[str]:
    if settings.num_workers <= cores():
        return []
    return [f"{settings.num_workers} workers share {cores()} cores. -w auto starts one per core."]


def _to_the_end(folder: RunFolder, stop: StopSignal) -> None:
    screen = Screen(whole_window=False) if out.is_terminal else None
    printed_at, printed_scores = 0.0, 0
    with contextlib.closing(screen) if screen else contextlib.nullcontext():
        while not stop.received_at and not folder.is_over() and (status := read_status(folder)).is_live:
            if screen:
                screen.show(status)
            elif len(status.scores) != printed_scores or time.monotonic() - printed_at >= _SECONDS_BETWEEN_LINES:
                printed_at, printed_scores = time.monotonic(), len(status.scores)
                out.print(summary_line(status))
            time.sleep(1)
