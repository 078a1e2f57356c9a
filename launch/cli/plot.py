"""launch plot."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from launch.comparison.grouping import experiments
from launch.sweeps.folder import SweepFolder
from launch.views.terminal import err, out
from worker.common.errors import InputError
from worker.run.folder import RunFolder
from worker.run.scores import Score, read_scoreboard

_TITLES = {"range": "evaluation score", "mean": "mean score, with 95% interval", "iqm": "IQM score, with 95% interval"}
_LONGEST_LABEL = 60
_MOST_INTERVALS = 200
_MOST_CONFIGURATIONS = 10
"""As many as there are colours."""

Curves = list[list[Score]]


def run(folders: Sequence[RunFolder | SweepFolder], output: Path, against_time: bool, band: str) -> None:
    runs = [folder for folder in folders if isinstance(folder, RunFolder)]
    groups = {label: _curves_of(group) for label, group in group_by_experiment(runs).items()}
    for folder in folders:
        if isinstance(folder, SweepFolder):
            groups |= group_by_configuration(folder, prefix=f"{folder.path} " if len(folders) > 1 else "")
    figure = Figure(figsize=(7, 4), dpi=130, layout="constrained")
    with rc_context({"text.parse_math": False}):
        axes, lines = figure.subplots(), []
        for curves in groups.values():
            x, middle, low, high = banded(*aligned(curves, against_time), band)
            lines += axes.plot(x, middle, marker="." if len(x) < 40 else None)
            axes.fill_between(x, low, high, color=lines[-1].get_color(), alpha=0.2, linewidth=0)
        axes.set(xlabel="training time (s)" if against_time else "global steps", ylabel=_TITLES[band])
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        if len(runs) == len(folders):
            axes.legend(lines, groups)
        else:  # A sweep's curves leave no corner free.
            figure.set_figheight(4 + 0.18 * len(groups))
            figure.legend(lines, groups, loc="outside lower center", fontsize="small", frameon=False)
        figure.savefig(output)
    out.print(f"Wrote {output}")


def group_by_configuration(folder: SweepFolder, prefix: str = "") -> dict[str, Curves]:
    """By label, best first."""
    from launch.sweeps.definition import describe
    from launch.sweeps.status import Observer  # Needs Optuna, which runs can do without.

    scored = [configuration for configuration in Observer(folder).status().ranking if configuration.scored]
    if not scored:
        raise InputError(f"{folder.path} has no score yet")
    if len(scored) > _MOST_CONFIGURATIONS:
        err.print(f"Drawing the best {_MOST_CONFIGURATIONS} of {len(scored):,} configurations.")
    groups = {}
    for configuration in scored[:_MOST_CONFIGURATIONS]:
        # A line ends with its shortest seed, so those cut short give way to those that finished.
        trials = [trial for trial in configuration.scored if trial.state == "finished"] or configuration.scored
        seeds = len(configuration.trials)
        notes = [f"{seeds} seeds" if len(trials) == seeds else f"{len(trials)} of {seeds} seeds"] if seeds > 1 else []
        notes += sorted({trial.state for trial in trials} - {"finished"})
        label = prefix + (describe(configuration.values) or "all trials") + (f" ({', '.join(notes)})" if notes else "")
        groups[label] = [trial.scores for trial in trials]
    return groups


def group_by_experiment(folders: list[RunFolder]) -> dict[str, list[RunFolder]]:
    """By label: the algorithm, the environment, and whatever else tells the groups apart."""
    labelled = {}
    for each in experiments(folders):
        alg, _, flags = each.label.partition(" ")
        label = f"{alg} on {each.task} {flags}".strip()
        if len(label) > _LONGEST_LABEL:
            label = f"{alg} on {each.task.partition(' ')[0]}, {each.runs[0].path}"
        labelled[label + (f" ({len(each.runs)} seeds)" if len(each.runs) > 1 else "")] = each.runs
    return labelled


def _curves_of(folders: list[RunFolder]) -> Curves:
    curves = [read_scoreboard(folder).rows for folder in folders]
    if [] in curves:
        raise InputError(f"{folders[curves.index([])].path} has no score yet")
    return curves


def aligned(curves: Curves, against_time: bool) -> tuple[np.ndarray, np.ndarray]:
    """Positions [X], as far as every run got, and each run's score there, [runs, X]."""
    arrays = [np.array([(s.seconds if against_time else s.step, s.reward) for s in curve]).T for curve in curves]
    x = np.unique(np.concatenate([own_x for own_x, _ in arrays]))
    x = x[x <= min(own_x[-1] for own_x, _ in arrays)]
    return x, np.array([np.interp(x, *array) for array in arrays])


def banded(x: np.ndarray, scores: np.ndarray, band: str) -> tuple[np.ndarray, ...]:
    """Positions, the line, and the band's lower and upper edge. The intervals are those of `launch compare`."""
    if band == "range":
        return x, scores.mean(0), scores.min(0), scores.max(0)
    from launch.comparison import statistics  # SciPy takes a second.

    kept = np.unique(np.linspace(0, len(x) - 1, _MOST_INTERVALS).round().astype(int))
    statistic = statistics.mean if band == "mean" else statistics.interquartile_mean
    return x[kept], *statistic(scores.T[kept])
