"""`launch.Sweep`. Its methods import what they need, since runs do without Optuna."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from launch.runs.claim import check_owner
from launch.runs.handle import ROLLED_BACK, Run
from launch.runs.listener import Listener
from launch.sweeps.claim import settle_abandoned_overwrite
from launch.sweeps.folder import SweepFolder
from worker.common.errors import RunFailed
from worker.config.flags import parse_values

if TYPE_CHECKING:
    from launch.sweeps.status import SweepStatus


class Sweep:
    """A sweep folder, live or not."""

    def __init__(self, folder: SweepFolder, warnings: Iterable[str] = ()) -> None:
        """Use `launch.sweep` or `launch.open_run`."""
        self.path: Path = folder.path
        self.warnings: list[str] = list(warnings)
        """What the command line would have printed about the latest start or resume through this object."""
        self._folder = folder

    def status(self) -> SweepStatus:
        """The fields of `launch status --json`, as attributes. For the trials, see `results`."""
        from launch.sweeps.status import Observer

        settle_abandoned_overwrite(self._folder)
        return Observer(self._folder).status()

    def wait(self, timeout: float | None = None, *, progress: bool = False) -> SweepStatus:
        """Until it has ended. Raises `RunFailed` if no trial finished."""
        from launch.sweeps.following import SweepLaunch
        from launch.sweeps.leaderboard import summary_line
        from launch.views.progress_bar import progress_bar

        settle_abandoned_overwrite(self._folder)
        with progress_bar(is_shown=progress) as show:
            launch = SweepLaunch(self._folder, Listener())
            status = launch.until_ended(lambda now: show(now.fraction_done, summary_line(now)), timeout)
            show(status.fraction_done, summary_line(status))
        return raise_if_failed(status)

    def stop(self) -> SweepStatus:
        """Saves and stops every trial."""
        from launch.sweeps.stop import stop

        check_owner(self.path)
        return stop(self._folder) or self.status()

    def resume(self, *, trust: bool = False, **settings: Any) -> Self:
        """Only `mode`, `session` and `gpu` may change."""
        from launch.sweeps.start import plan_resume, start

        settle_abandoned_overwrite(self._folder)
        listener = Listener()
        launch = start(plan_resume(self._folder, parse_values(settings), listener, trust), listener)
        self.warnings = listener.warnings
        if launch.outcome:
            raise_if_failed(launch.outcome)
        return self

    def results(self) -> list[dict[str, Any]]:
        """The rows of results.csv, in which swept values are no longer text."""
        from launch.sweeps.results import result_rows

        status = self.status()
        axes = status.definition.axes
        return [row | {axis.name: axis.value(row[axis.name]) for axis in axes} for row in result_rows(status)]

    def runs(self) -> list[Run]:
        """Of the trials that have begun, in order."""
        return [Run(run) for run in map(self._folder.run, self._folder.trial_numbers()) if run.run_json.exists()]

    def best(self) -> Run:
        """The best trial of the best configuration."""
        return Run(self._folder.run(self.status().best_trial.number))

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Sweep({str(self.path)!r})"


def raise_if_failed(status: SweepStatus) -> SweepStatus:
    """One that is still live has lost its scheduler."""
    if status.state == "failed" or status.is_live:
        sequel = ROLLED_BACK if status.is_rolled_back else f"Its log is {status.folder.log}"
        raise RunFailed(f"The sweep failed. {sequel}\n{status.reason}")
    return status
