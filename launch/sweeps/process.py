"""The sweep's own process: python -m launch.sweeps.process SWEEP."""

import contextlib
import logging
import os
import sys
import time
import traceback

from launch.process import start_logging
from launch.supervision.replacement import Replacement
from launch.sweeps.folder import SweepFolder
from launch.sweeps.leaderboard import leaderboard
from launch.sweeps.results import write_results
from launch.sweeps.scheduler import Scheduler
from launch.views.screen import Screen
from worker.common.signals import StopSignal
from worker.run.state import Ending

log = logging.getLogger(__name__)

_TICK = 0.5
_SECONDS_BETWEEN_REPORTS, _SHARE_FOR_REPORTS = 2.0, 0.02


def run(folder: SweepFolder, stop: StopSignal) -> None:
    scheduler = Scheduler(folder)
    try:
        _schedule(folder, scheduler, stop)
    except Exception as error:
        log.exception("The scheduler failed.")
        cause = error if isinstance(error, OSError) else traceback.format_exc().strip()
        folder.end(Ending("failed", f"The scheduler failed: {cause}"))
    scheduler.leave()
    status = scheduler.observer.status()
    write_results(status)
    if ending := folder.ending():
        log.info("The sweep has %s: %s", ending.state, ending.reason)
    if status.best_command:
        log.info("The best configuration: %s", status.best_command)
    Replacement(folder).settle_if_unattended()


def _schedule(folder: SweepFolder, scheduler: Scheduler, stop: StopSignal) -> None:
    os.chdir(scheduler.observer.definition.directory)
    board = Screen(whole_window=True) if sys.stdout.isatty() else None
    next_report, written = 0.0, None
    while not folder.ending():
        time.sleep(_TICK)  # First, so that there is a load to read.
        Replacement(folder).commit_if_due()
        if stop.received_at:
            folder.end(Ending("stopped", f"the scheduler received {stop.name}"))
        elif (ending := scheduler.tick()) and not folder.ending():
            folder.end(ending)
        elif (began := time.monotonic()) >= next_report:
            status = scheduler.observer.status()
            news = [(trial.state, len(trial.scores)) for trial in status.trials]
            with contextlib.suppress(OSError):  # The disk may be full for now, or the window just closed.
                if news != written:
                    write_results(status)
                    written = news
                if board:
                    board.show(leaderboard(status, board.size.height))
            next_report = began + max(_SECONDS_BETWEEN_REPORTS, (time.monotonic() - began) / _SHARE_FOR_REPORTS)


def main() -> None:
    start_logging()
    folder, stop = SweepFolder(sys.argv[1]), StopSignal()
    if not folder.scheduler_lock.acquire():
        sys.exit("Another scheduler is already running.")
    run(folder, stop)


if __name__ == "__main__":
    main()
