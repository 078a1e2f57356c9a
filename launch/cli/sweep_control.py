"""launch status, stop and logs on a sweep, and the choice of its policy."""

import contextlib
import json
import signal
import time

from launch.backends.signalling import find, send, wait_until
from launch.cli import logs as run_logs
from launch.cli.follow_sweep import print_best, report_ending
from launch.sweeps.folder import SweepFolder, trial_name
from launch.sweeps.leaderboard import leaderboard
from launch.sweeps.results import write_results
from launch.sweeps.status import Observer
from launch.sweeps.trial_runs import kill_after_grace, stop_trials
from launch.views.terminal import err, out
from worker.common.errors import InputError
from worker.common.files import last_lines
from worker.run.folder import Ending, RunFolder

_LINES_OF_THE_LOG = 1000


def status(folder: SweepFolder, as_json: bool) -> None:
    current = Observer(folder).status()
    if as_json:
        print(json.dumps(current.to_json(), indent=2))
    else:
        out.print(leaderboard(current), soft_wrap=False)
        print_best(current)


def stop(folder: SweepFolder) -> int:
    # A launch that is under way has not yet started what must be stopped.
    wait_until(lambda: not folder.launch_lock.holder(), 30)
    if not folder.is_live():
        out.print(f"Nothing is running: the sweep has {Observer(folder).status().state}.")
        return 0
    shut_down(folder, Ending("stopped", "asked to stop"))
    return report_ending(Observer(folder).status())


def shut_down(folder: SweepFolder, ending: Ending) -> None:
    """Returns when no process of the sweep is left. It needs no scheduler."""
    if (pid := folder.scheduler_lock.holder()) is not None and pid <= 0:
        raise InputError(f"the sweep in {folder.path} is live on another machine or in another container")
    folder.end(ending)
    stop_trials(folder)
    if scheduler := find(folder.scheduler_lock.holder()):
        send(scheduler, signal.SIGCONT)
        kill_after_grace(scheduler)
    with contextlib.suppress(OSError):
        write_results(Observer(folder).status())


def logs(folder: SweepFolder, name: str | None, follow: bool) -> None:
    if name:
        return _trial_logs(folder, name, follow)
    with contextlib.suppress(FileNotFoundError), folder.log.open(errors="replace") as file:
        print(*file.read().splitlines()[-_LINES_OF_THE_LOG:], sep="\n", flush=True)
        while follow:
            follow = folder.scheduler_lock.holder() is not None
            print(file.read(), end="", flush=True)
            time.sleep(0.25)


def _trial_logs(folder: SweepFolder, name: str, follow: bool) -> None:
    digits = name.removeprefix("trial-")
    if not (digits.isdecimal() and len(digits) < 10 and int(digits) in folder.trial_numbers()):
        raise InputError(f"the sweep has started no trial {name!r}. Name one as in {trial_name(0)}.")
    if (run := folder.run(int(digits))).run_json.exists():
        run_logs.run(run, None, follow)
    else:
        print(last_lines(folder.launcher_log(int(digits)), _LINES_OF_THE_LOG))


def best_run(folder: SweepFolder) -> RunFolder:
    """The best trial of the best configuration."""
    current = Observer(folder).status()
    leader = current.best or next((each for each in current.ranking if each.scored), None)
    if leader is None:
        raise InputError(f"no trial in {folder.path} has a score yet")
    trial = max(leader.scored, key=lambda trial: trial.score or 0.0)
    err.print(f"Using {trial_name(trial.number)}, the best trial of the best configuration.")
    return folder.run(trial.number)
