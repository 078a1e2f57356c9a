"""Staying with a sweep in the foreground: until a trial trains, or to its end."""

import contextlib
import shlex
import time
from collections.abc import Callable

import psutil

from launch.backends.signalling import is_alive
from launch.sweeps.definition import describe
from launch.sweeps.folder import trial_name
from launch.sweeps.leaderboard import leaderboard, ranking, summary_line
from launch.sweeps.status import Observer, SweepStatus
from launch.sweeps.trials import gist
from launch.views.screen import Screen
from launch.views.terminal import err, out
from worker.common.signals import StopSignal

_SECONDS_BETWEEN_LINES = 30


def watch(
    observer: Observer, scheduler: psutil.Process, stop: StopSignal, until: Callable[[SweepStatus], bool]
) -> SweepStatus | None:
    """Returns the status that satisfied `until`, or None if the sweep ended or a signal came first."""
    board = Screen(whole_window=False) if out.is_terminal else None
    seen = {trial.number: trial.state for trial in observer.trials()}
    printed_at = time.monotonic()
    with contextlib.closing(board) if board else contextlib.nullcontext():
        while is_alive(scheduler) and not stop.received_at:
            status = observer.status()
            if until(status):
                return status
            if board:
                board.show(leaderboard(status, board.size.height))
            else:
                _print_changes(status, seen)
                if time.monotonic() - printed_at >= _SECONDS_BETWEEN_LINES:
                    printed_at = time.monotonic()
                    out.print(summary_line(status))
            time.sleep(0.5)
    return None


def say_how_to_watch(status: SweepStatus, session: str | None) -> None:
    path = shlex.quote(str(status.folder.path))
    out.print(f"A sweep of {status.sweep.total:,} trials is running in {status.folder.path}", style="green")
    out.print(f"  Watch  tmux attach -t {session}" if session else f"  Watch  launch logs {path} -f")
    out.print(f"  Status launch status {path}")
    out.print(f"  Stop   launch stop {path}")


def report_ending(status: SweepStatus) -> int:
    """Returns the exit status."""
    out.print(ranking(status), soft_wrap=False)
    if status.state == "failed" or status.is_live:
        err.print(f"The sweep failed. Its log is {status.folder.log}", style="red")
        err.print(status.reason)
        return 1
    out.print(f"\nThe sweep {status.state}: {status.reason}.\nResults: {status.folder.results}")
    if failures := status.counts["failed"]:
        err.print(f"{failures:,} of {status.sweep.total:,} trials failed. The results say why.", style="yellow")
    if status.state == "stopped" or not all(trial.is_settled for trial in status.trials):
        out.print(f"Next: launch resume {shlex.quote(str(status.folder.path))}")
    print_best(status)
    return 0


def print_best(status: SweepStatus) -> None:
    if status.best:
        so_far = "" if status.state == "finished" else " so far"
        out.print(f"The best configuration{so_far} scores {status.best.score:.2f}. To train it:")
        out.print(f"  {status.best_command}", style="bold")


def _print_changes(status: SweepStatus, seen: dict[int, str]) -> None:
    for trial in status.trials:
        if trial.state not in ("waiting", seen.get(trial.number)):
            seen[trial.number] = trial.state
            has_ended = not trial.is_live
            score = f"score {trial.score:.2f}" if has_ended and trial.score is not None else ""
            parts = [f"{trial_name(trial.number)} {trial.state}", describe(trial.values), score]
            out.print(" · ".join(filter(None, [*parts, gist(trial.reason) if has_ended else ""])))
