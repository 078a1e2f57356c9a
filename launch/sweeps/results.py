"""results.csv: one row per trial."""

import csv
import io
from typing import Any

from launch.sweeps.folder import trial_name
from launch.sweeps.status import SweepStatus
from launch.sweeps.trials import gist
from worker.common.files import write_atomically


def result_rows(status: SweepStatus) -> list[dict[str, Any]]:
    rows = {}
    for rank, configuration in enumerate(status.ranking, 1):
        standing = (None, None) if configuration.score is None else (rank, round(configuration.score, 6))
        for trial in configuration.trials:
            rows[trial.number] = [
                trial_name(trial.number),
                trial.state,
                *(trial.values[axis.name] for axis in status.definition.axes),
                trial.score,
                trial.scores[-1].reward if trial.scores else None,
                *standing,
                trial.step,
                round(trial.seconds, 2),
                gist(trial.reason),
            ]
    return [dict(zip(_columns(status), rows[number], strict=True)) for number in sorted(rows)]


def write_results(status: SweepStatus) -> None:
    rows = ([_as_text(cell) if isinstance(cell, str) else cell for cell in row.values()] for row in result_rows(status))
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_columns(status), *rows])
    write_atomically(status.folder.results, text.getvalue().encode(errors="replace"))


def _columns(status: SweepStatus) -> list[str]:
    figures = ["score", "last_score", "rank", "configuration_score", "step", "seconds"]
    return ["trial", "state", *(axis.name for axis in status.definition.axes), *figures, "reason"]


def _as_text(cell: str) -> str:
    """Keeps a spreadsheet from taking it for a formula."""
    try:
        float(cell)
    except ValueError:
        return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
    return cell
