"""results.csv: one row per trial."""

import csv
import io
from typing import Any

from launch.sweeps.folder import trial_name
from launch.sweeps.status import SweepStatus
from launch.sweeps.trials import gist
from worker.common.files import write_atomically


def write_results(status: SweepStatus) -> None:
    names = [axis.name for axis in status.sweep.axes]
    figures = ["score", "last_score", "rank", "configuration_score", "step", "seconds"]
    rows = {}
    for rank, configuration in enumerate(status.ranking, 1):
        standing = (None, None) if configuration.score is None else (rank, round(configuration.score, 6))
        for trial in configuration.trials:
            rows[trial.number] = [
                trial_name(trial.number),
                trial.state,
                *(_as_text(trial.values[name]) for name in names),
                trial.score,
                trial.scores[-1].reward if trial.scores else None,
                *standing,
                trial.step,
                round(trial.seconds, 2),
                _as_text(gist(trial.reason)),
            ]
    table: list[Any] = [["trial", "state", *names, *figures, "reason"], *(rows[number] for number in sorted(rows))]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(table)
    write_atomically(status.folder.results, text.getvalue().encode(errors="replace"))


def _as_text(cell: str) -> str:
    """Keeps a spreadsheet from taking it for a formula."""
    try:
        float(cell)
    except ValueError:
        return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
    return cell
