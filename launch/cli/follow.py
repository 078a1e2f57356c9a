"""Staying with a run in the foreground: through its start, or to its end."""

import contextlib
import shlex
import time
from collections.abc import Iterator

import psutil
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from launch.backends import network, slurm
from launch.backends.placement import idle_hosts
from launch.backends.signalling import is_alive, wait_until
from launch.state.status import Status, read_status
from launch.supervision.shutdown import shut_down, stop_run
from launch.views.dashboard import dashboard, summary_line, tensorboard_address
from launch.views.screen import Screen
from launch.views.terminal import err, out
from worker.common.files import last_lines
from worker.common.signals import StopSignal
from worker.config.settings import cores
from worker.run.folder import KILLED, LOOPBACK, Ending, Run, RunFolder
from worker.run.scores import best_first

_SECONDS_BETWEEN_LINES = 10
_PATIENCE_WITH_THE_QUEUE = 15


def follow(folder: RunFolder, monitor: psutil.Process | None, stop: StopSignal, wait: bool) -> int:
    """Returns the exit status. There is no `monitor` here if the run was submitted as a job."""
    status = _through_start(folder, monitor, stop, wait)
    if status.is_live and not folder.is_over() and not stop.received_at:
        _say_how_to_watch(status, wait)
        if not wait:
            return 0
        _to_the_end(folder, stop)
    starting = {"monitor": monitor} if monitor else {}
    if stop.received_at:
        err.print("Saving and stopping…")
        stop_run(folder, Ending("stopped", f"the launcher received {stop.name}"), starting)
    elif monitor:
        shut_down(folder, KILLED, starting)
    elif wait:
        _to_the_end(folder, stop)
    else:
        wait_until(lambda: not slurm.live_job(folder), _PATIENCE_WITH_THE_QUEUE)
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


def _through_start(folder: RunFolder, monitor: psutil.Process | None, stop: StopSignal, wait: bool) -> Status:
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as progress:
        bar, stage, began = progress.add_task(""), None, time.monotonic()
        while True:
            status = read_status(folder)
            total = len(status.processes)
            ready = sum(process.state in ("running", "exited", "lost") for process in status.processes)
            if (ready == total and status.state == "running") or stop.received_at or folder.is_over():
                return status
            is_queued = status.job and status.job.is_waiting and time.monotonic() - began > _PATIENCE_WITH_THE_QUEUE
            if (is_queued and not wait) or not (monitor or status.is_live):
                return status
            if monitor and not is_alive(monitor):
                log = folder.log(status.settings.session, "monitor")
                folder.end(Ending("failed", f"The monitor died during start-up:\n{last_lines(log, 20)}"))
            activity = "Waiting for the first update" if ready == total else f"Starting {total} processes"
            previous, stage = stage, str(status.job or activity)
            progress.update(bar, description=stage, total=total + 1, completed=ready)
            if stage != previous and not err.is_terminal:
                err.print(f"{stage}…")
            time.sleep(5 if is_queued else 0.2)


def _say_how_to_watch(status: Status, wait: bool) -> None:
    run, path = status.folder.read_run(), shlex.quote(str(status.folder.path))
    settings = run.settings
    if status.job:
        out.print(f"{status.job}. When it runs, it trains in {status.folder.path}", style="yellow")
    else:
        out.print(f"{settings.alg} is training on {settings.env_id}, in {status.folder.path}", style="green")
    hints = {
        "Watch": f"tmux attach -t {settings.session}" if settings.mode == "tmux" else f"launch logs {path} -f",
        "Status": f"launch status {path}",
        "Curves": tensorboard_address(status),
        "Stop": f"launch stop {path}",
    }
    for purpose, hint in hints.items():
        if hint:
            out.print(f"  {purpose:<7}{hint}")
    for note in [*status.warnings, *_notes(run, status.folder, wait)]:
        err.print(note, style="yellow")


def _notes(run: Run, folder: RunFolder, wait: bool) -> Iterator[str]:
    settings = run.settings
    if run.interface != LOOPBACK:
        address = f" ({network.interfaces().get(run.interface)})" if folder.is_home() else ""
        yield (
            f"RPC listens on {run.interface}{address} and trusts that network: "
            "whoever can reach it can run code as you."
        )
    if not run.hosts and settings.mode != "slurm" and settings.num_workers > cores():
        yield f"{settings.num_workers} workers share {cores()} cores. -w auto starts one per core."
    if idle := idle_hosts(settings, run.hosts):
        yield f"Nothing runs on {', '.join(idle)}: there are too few workers and servers for every host."
    if settings.mode == "slurm" and slurm.is_batch_script() and not wait:
        yield "Slurm kills this run when the batch script ends. --wait keeps the script here."


def _is_under_way(status: Status) -> bool:
    """A job is followed until Slurm has let go of it, since it may be requeued."""
    if status.is_live and not status.folder.is_over():
        return True
    job = slurm.submitted_job(status.folder)
    return job is not None and job.may_return


def _to_the_end(folder: RunFolder, stop: StopSignal) -> None:
    screen = Screen(whole_window=False) if out.is_terminal else None
    printed_at, printed_scores = 0.0, 0
    with contextlib.closing(screen) if screen else contextlib.nullcontext():
        while not stop.received_at and _is_under_way(status := read_status(folder)):
            if screen:
                screen.show(dashboard(status, *screen.size))
            elif len(status.scores) != printed_scores or time.monotonic() - printed_at >= _SECONDS_BETWEEN_LINES:
                printed_at, printed_scores = time.monotonic(), len(status.scores)
                out.print(summary_line(status))
            time.sleep(5 if status.job and status.job.is_waiting else 1)
