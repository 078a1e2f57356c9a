"""launch status, stop and logs on a sweep."""

import contextlib
import time

from launch.cli import logs as run_logs
from launch.cli.follow_sweep import print_best, report_ending
from launch.sweeps.folder import SweepFolder, trial_name
from launch.sweeps.leaderboard import leaderboard
from launch.sweeps.status import Observer
from launch.sweeps.stop import stop as stop_sweep
from launch.views.payload import print_json
from launch.views.terminal import out
from worker.common.errors import InputError
from worker.common.files import last_lines

_LINES_OF_THE_LOG = 1000


def status(folder: SweepFolder, as_json: bool) -> None:
    current = Observer(folder).status()
    if as_json:
        print_json(current.to_json())
    else:
        out.print(leaderboard(current), soft_wrap=False)
        print_best(current)


def stop(folder: SweepFolder) -> int:
    if outcome := stop_sweep(folder):
        return report_ending(outcome)
    out.print(f"Nothing is running: the sweep has {Observer(folder).status().state}.")
    return 0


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
