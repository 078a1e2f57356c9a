"""What the terminal shows of a sweep: its plan, how to watch it, its progress, and its end."""

import contextlib
import shlex
import time
from collections.abc import Iterator
from dataclasses import replace

from launch.runs.handle import ROLLED_BACK
from launch.runs.listener import Listener
from launch.sweeps.definition import describe
from launch.sweeps.folder import trial_name
from launch.sweeps.following import Watcher
from launch.sweeps.handle import raise_if_failed
from launch.sweeps.leaderboard import leaderboard, ranking, schedule_table, summary_line
from launch.sweeps.sampling import RANDOM_SAMPLES, next_trial
from launch.sweeps.start import SweepPlan, start
from launch.sweeps.status import Observer, SweepStatus
from launch.sweeps.trial_runs import launch_for
from launch.sweeps.trials import Trial, gist
from launch.views.screen import Screen
from launch.views.terminal import err, out
from worker.common.errors import RunFailed
from worker.config.flags import as_arguments
from worker.run.scores import score_text

_SECONDS_BETWEEN_LINES = 30


def carry_out(plan: SweepPlan, listener: Listener, dry_run: bool, wait: bool) -> int:
    """Returns the exit status."""
    trials = Observer(plan.folder).trials() if plan.is_resume else []
    if dry_run:
        _print_plan(plan, trials)
        return 0
    with _display({trial.number: trial.state for trial in trials}) as show:
        launch = start(plan, listener, show)
        plan = replace(plan, folder=launch.folder)
        outcome = launch.until_ended(show) if wait else launch.outcome
    if outcome:
        return report_ending(outcome)
    path = shlex.quote(str(plan.folder.path))
    out.print(f"A sweep of {plan.sweep.total:,} trials is running in {plan.folder.path}", style="green")
    out.print(f"  Watch  {launch.watch_command or f'launch logs {path} -f'}")
    out.print(f"  Status launch status {path}")
    out.print(f"  Stop   launch stop {path}")
    return 0


def report_ending(status: SweepStatus) -> int:
    """Returns the exit status."""
    out.print(ranking(status), soft_wrap=False)
    try:
        raise_if_failed(status)
    except RunFailed as failure:
        err.print(str(failure), style="red")
        return 1
    if status.is_rolled_back:
        out.print(f"\nThe sweep {status.state}: {status.reason}. {ROLLED_BACK}")
        return 0
    out.print(f"\nThe sweep {status.state}: {status.reason}.\nResults: {status.folder.results}")
    if failures := status.counts["failed"]:
        err.print(f"{failures:,} of {status.definition.total:,} trials failed. The results say why.", style="yellow")
    if status.state == "stopped" or not all(trial.is_settled for trial in status.trials):
        out.print(f"Next: launch resume {shlex.quote(str(status.folder.path))}")
    print_best(status)
    return 0


def print_best(status: SweepStatus) -> None:
    so_far = "" if status.state == "finished" else " so far"
    if status.schedule:
        out.print(f"The winner{so_far} is {trial_name(status.best_trial.number)}. Its schedule:")
        out.print(schedule_table(status), soft_wrap=False)
    elif status.best and status.best.score is not None:
        out.print(f"The best configuration{so_far} scores {score_text(status.best.score)}. To train it:")
        out.print(f"  {status.best_command}", style="bold")


def _print_plan(plan: SweepPlan, trials: list[Trial]) -> None:
    folder, sweep = plan.folder, plan.sweep
    known = min(sweep.total, RANDOM_SAMPLES * len(sweep.seeds)) if sweep.search.samples else sweep.total
    while len(trials) < (sweep.population if sweep.search.pbt else known) and (trial := next_trial(sweep, trials)):
        trials.append(trial)
    left = [trial for trial in trials if not (trial.is_settled or trial.state in ("finished", "pruned"))]
    out.print(f"# Dry run. {len(left) + sweep.total - len(trials):,} trials, each started when there is room for it.")
    if sweep.gpus:
        out.print(f"# Each gets the GPU that is freest by then, and not always {sweep.gpus[0]}.")
    for trial in left:
        request = launch_for(folder, sweep, trial, next(iter(sweep.gpus), None))
        command = ["resume", str(folder.run(trial.number).path)] if request.is_resume else []
        out.print(f"# {trial_name(trial.number)}: {' '.join(describe(trial.values).split())}")
        out.print(shlex.join(["launch", *command, *as_arguments(request.given)]))
    if len(trials) < sweep.total:
        out.print(f"# The other {sweep.total - len(trials):,} are chosen as the sweep goes on.")


@contextlib.contextmanager
def _display(seen: dict[int, str]) -> Iterator[Watcher]:
    """The leaderboard or, in a log, a line for each trial whose state is no longer as `seen`."""
    printed_at = time.monotonic()

    def print_lines(status: SweepStatus) -> None:
        nonlocal printed_at
        _print_changes(status, seen)
        if time.monotonic() - printed_at >= _SECONDS_BETWEEN_LINES:
            printed_at = time.monotonic()
            out.print(summary_line(status))

    if out.is_terminal:
        with contextlib.closing(Screen(whole_window=False)) as board:
            yield lambda status: board.show(leaderboard(status, board.size.height))
    else:
        yield print_lines


def _print_changes(status: SweepStatus, seen: dict[int, str]) -> None:
    for trial in status.trials:
        if trial.state not in ("waiting", seen.get(trial.number)):
            seen[trial.number] = trial.state
            has_ended = not trial.is_live
            score = f"score {score_text(trial.score)}" if has_ended and trial.score is not None else ""
            parts = [f"{trial_name(trial.number)} {trial.state}", describe(trial.values), score]
            out.print(" · ".join(filter(None, [*parts, gist(trial.reason) if has_ended else ""])))
