"""launch plot."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from launch.views.terminal import out
from worker.errors import InputError
from worker.flags import long_flag
from worker.run_folder import RunFolder
from worker.scores import read_scores
from worker.settings import FLAGS, PLACEMENT, show_value

_NO_PART_OF_THE_EXPERIMENT = {"seed", "log", "remotes", *PLACEMENT}
_MOST_FLAGS_IN_A_LABEL = 3


def run(folders: list[RunFolder], output: Path, against_time: bool) -> None:
    figure = Figure(figsize=(7, 4), dpi=130, layout="constrained")
    with rc_context({"text.parse_math": False}):
        axes, lines, groups = figure.subplots(), [], group_by_experiment(folders)
        for group in groups.values():
            x, scores = aligned_scores(group, against_time)
            lines += axes.plot(x, scores.mean(0), marker="." if len(x) < 40 else None)
            axes.fill_between(x, scores.min(0), scores.max(0), color=lines[-1].get_color(), alpha=0.2, linewidth=0)
        axes.set(xlabel="training time (s)" if against_time else "global steps", ylabel="evaluation score")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        axes.legend(lines, groups)
        figure.savefig(output)
    out.print(f"Wrote {output}")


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


def aligned_scores(folders: list[RunFolder], against_time: bool) -> tuple[np.ndarray, np.ndarray]:
    """Positions [X], as far as every run got, and each run's score there, [runs, X]."""
    curves = []
    for folder in folders:
        scores = read_scores(folder.scores)
        if not scores:
            raise InputError(f"{folder.path} has no score yet")
        curves.append(np.array([(score.seconds if against_time else score.step, score.reward) for score in scores]).T)
    x = np.unique(np.concatenate([own_x for own_x, _ in curves]))
    x = x[x <= min(own_x[-1] for own_x, _ in curves)]
    return x, np.array([np.interp(x, *curve) for curve in curves])
