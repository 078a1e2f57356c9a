"""launch plot."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from launch.sweeps.folder import SweepFolder
from launch.views.terminal import err, out
from worker.common.errors import InputError
from worker.config.flags import long_flag
from worker.config.settings import FLAGS, PLACEMENT, show_value
from worker.run.folder import RunFolder
from worker.run.scores import Score, read_scoreboard

_NO_PART_OF_THE_EXPERIMENT = {"seed", "log", "remotes", *PLACEMENT}
_MOST_FLAGS_IN_A_LABEL = 3
_MOST_CONFIGURATIONS = 10
"""As many as there are colours."""

Curves = list[list[Score]]


def run(folders: Sequence[RunFolder | SweepFolder], output: Path, against_time: bool) -> None:
    runs = [folder for folder in folders if isinstance(folder, RunFolder)]
    groups = {label: _curves_of(group) for label, group in group_by_experiment(runs).items()}
    for folder in folders:
        if isinstance(folder, SweepFolder):
            groups |= group_by_configuration(folder, prefix=f"{folder.path} " if len(folders) > 1 else "")
    figure = Figure(figsize=(7, 4), dpi=130, layout="constrained")
    with rc_context({"text.parse_math": False}):
        axes, lines = figure.subplots(), []
        for curves in groups.values():
            x, scores = aligned(curves, against_time)
            lines += axes.plot(x, scores.mean(0), marker="." if len(x) < 40 else None)
            axes.fill_between(x, scores.min(0), scores.max(0), color=lines[-1].get_color(), alpha=0.2, linewidth=0)
        axes.set(xlabel="training time (s)" if against_time else "global steps", ylabel="evaluation score")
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
    names = [name for name in FLAGS if name not in _NO_PART_OF_THE_EXPERIMENT]
    groups: dict[tuple[Any, ...], list[RunFolder]] = defaultdict(list)
    for folder in folders:
        settings = folder.read_run().settings
        groups[*(getattr(settings, name) for name in names), str(settings.collect)].append(folder)
    experiments = [dict(zip(names, key, strict=False)) for key in groups]
    labelled = {}
    for own, group in zip(experiments, groups.values(), strict=True):
        label = f"{own['alg']} on {own['env_id']}"
        rivals = [e for e in experiments if e is not own and (e["alg"], e["env_id"]) == (own["alg"], own["env_id"])]
        differing = [name for name in names if any(rival[name] != own[name] for rival in rivals)]
        if len(differing) > _MOST_FLAGS_IN_A_LABEL or own in rivals:
            label += f", {group[0].path}"
        else:
            label += "".join(f" {long_flag(name)} {show_value(own[name])}" for name in differing)
        labelled[label + (f" ({len(group)} seeds)" if len(group) > 1 else "")] = group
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
