"""From folders to a figure: group the runs, read a curve of each, and join the seeds."""

import itertools
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from launch.comparison.curves import RunCurves, aligned, banded
from launch.comparison.figure import Captions, Line, draw
from launch.comparison.grouping import Experiment, doubts_about_seeds, experiments
from launch.comparison.selection import Selection, check_number_of, fit_to_compare, folders_at
from launch.sweeps.folder import SweepFolder
from worker.common.conversion import Text, between, checked
from worker.common.errors import InputError, suggestion
from worker.common.files import output_file, real_path
from worker.run.folder import RunFolder
from worker.run.metric import INFO, RETURN, Metric
from worker.run.scores import Score, read_scoreboard

_BANDS = {
    "range": "their mean and range",
    "mean": "their mean with its 95% interval",
    "iqm": "their IQM with its 95% interval",
}
_MOST_CONFIGURATIONS = 10

Inches = Annotated[float, between(1, 100)]
Scores = dict[Path, list[Score]]
"""By run. A sweep keeps those of a trial whose folder is gone."""


class Plot(NamedTuple):
    figure: Figure
    summary: str
    """What a caption should say."""
    warnings: list[str]


def plot(
    selection: Selection,
    *,
    output: Any = None,
    metric: Any = None,
    missing: Any = None,
    x: Any = "steps",
    band: Any = "range",
    title: Any = None,
    xlabel: Any = None,
    ylabel: Any = None,
    size: Any = None,
) -> Plot:
    against_time = checked("--x", Literal["steps", "time"], x) == "time"
    band = checked("--band", Literal["range", "mean", "iqm"], band)
    file = None if output is None else output_file(checked("--output", Text, output), ".png", ".svg", ".pdf")
    size = None if size is None else checked("--size", tuple[Inches, Inches], size)
    warnings: list[str] = []
    found, scores = _experiments(selection, warnings)
    settings = {run.path: run.read_run().settings for each in found for run in each.runs if run.run_json.exists()}
    metric = Metric.typed(settings.values(), _metric_name(metric), missing=missing)
    runs, own = [run for each in found for run in each.runs], {path: Metric.of(each) for path, each in settings.items()}
    usual = next(iter(own.values()), Metric())  # For a trial whose folder is gone.
    sources = {run.path: RunCurves(run, scores[run.path], metric, own.get(run.path, usual)) for run in runs}
    _check_exists(metric, list(sources.values()))
    is_of_training = any(source.is_of_training for source in sources.values())
    # A run that never speaks of success has had none, if others on its task do.
    reporting = {each.task for each in found if any(sources[run.path].exists for run in each.runs)}
    lines, counts, legend = [], set(), _legend(found)
    for each in found:
        is_filled = metric.stand_in is not None and each.task in reporting and not is_of_training
        curves = {
            run.path: sources[run.path].curve(against_time)
            for run in each.runs
            if is_filled or sources[run.path].exists
        }
        if lacking := [run.path for run in each.runs if not curves.get(run.path)]:
            warnings.append(f"Left out for having no curve of {metric.name}: {', '.join(map(str, lacking))}.")
        if curves := {path: curve for path, curve in curves.items() if curve}:
            positions, values = aligned(list(curves.values()))
            values = _by_seed(values, [settings[path].seed if path in settings else path for path in curves])
            lines.append(Line(each.task, legend[each.label], *banded(positions, values, band)))
            counts.add(len(values))
    if not lines:
        raise InputError(" ".join(["there is nothing to draw.", *warnings]))
    name = metric.name if is_of_training else "evaluation score" if metric.key == RETURN else metric.title
    captions = Captions(
        None if title is None else str(title),
        ("training time (s)" if against_time else "global steps") if xlabel is None else str(xlabel),
        (f"IQM of {name}" if band == "iqm" else name) if ylabel is None else str(ylabel),
    )
    is_share = metric.is_success_rate and all(((line.middle >= 0) & (line.middle <= 1)).all() for line in lines)
    seeds = " to ".join(map(str, sorted({min(counts), max(counts)})))
    summary = "Each line is one seed." if counts == {1} else f"Each line has {seeds} seeds, and shows {_BANDS[band]}."
    return Plot(draw(lines, captions, size, is_share, file), summary, warnings)


def _experiments(selection: Selection, warnings: list[str]) -> tuple[list[Experiment], Scores]:
    scores: Scores = {}
    by_argument, runs, sweeps = [], list[RunFolder](), dict[Path, SweepFolder]()
    for paths in selection.arguments:
        by_argument.append(own := [folder for path in paths for folder in _worth_drawing(path, warnings)])
        runs += [folder for folder in own if isinstance(folder, RunFolder)]
        sweeps |= {folder.path: folder for folder in own if isinstance(folder, SweepFolder)}
    trials = {path: _trials(sweep, scores) for path, sweep in sweeps.items()}
    members = [[run for each in own for run in trials.get(each.path, [each])] for own in by_argument]
    check_number_of(members)
    named = experiments(run for run in itertools.chain(*members) if run.run_json.exists())
    task_of = {run.path: each.task for each in named for run in each.runs}
    for run in runs:
        scores[run.path] = _scores(run, warnings)
    alone = {run.path for run in runs}
    found = [replace(each, runs=own) for each in named if (own := [run for run in each.runs if run.path in alone])]
    counts = (len({run.read_run().settings.seed for run in each.runs}) for each in found)
    found = [replace(each, note=f"{count} seeds" * (count > 1)) for each, count in zip(found, counts, strict=True)]
    for sweep in sweeps.values():
        prefix = f"{sweep.path.name} " if len(sweeps) + len(runs) > 1 else ""
        found += [replace(each, label=prefix + each.label) for each in _configurations(sweep, task_of, warnings)]
    found = selection.relabelled(found, members)
    warnings += [doubt for each in found for doubt in doubts_about_seeds(each)]
    return found, scores


def _worth_drawing(path: str, warnings: list[str]) -> list[Any]:
    """A run that is named is drawn. Of those under a folder, one that has failed would cut its seeds' line short."""
    found = folders_at(path)
    if found[0].path == real_path(path):
        return found
    fit = {run.path for run in fit_to_compare([each for each in found if isinstance(each, RunFolder)], warnings)}
    return [each for each in found if isinstance(each, SweepFolder) or each.path in fit]


def _scores(run: RunFolder, warnings: list[str]) -> list[Score]:
    board = read_scoreboard(run)
    if not (rows := board.rows[board.of_another_task :]):
        raise InputError(f"{run.path} has no score yet")
    if board.of_another_task:
        warnings.append(f"{run.path}: its scores before step {rows[0].step:,} were of another task, and are left out.")
    return rows


def _trials(sweep: SweepFolder, scores: Scores) -> list[RunFolder]:
    """Those with a score, which `scores` gains."""
    from launch.sweeps.status import Observer  # Needs Optuna, which runs can do without.

    own = {sweep.run(trial.number).path: trial.scores for trial in Observer(sweep).trials() if trial.scores}
    if not own:
        raise InputError(f"{sweep.path} has no score yet")
    scores |= own
    return list(map(RunFolder, own))


def _configurations(sweep: SweepFolder, task_of: dict[Path, str], warnings: list[str]) -> list[Experiment]:
    """The best on each task. Their labels leave out what only tells the tasks apart."""
    from launch.sweeps.definition import describe
    from launch.sweeps.status import Observer
    from launch.sweeps.trials import Configuration

    tasks = defaultdict[str, list[Configuration]](list)
    for configuration in (each for each in Observer(sweep).status().ranking if each.scored):
        known = (task_of.get(sweep.run(trial.number).path) for trial in configuration.scored)
        otherwise = configuration.values.get("env-id") or next(iter(task_of.values()), sweep.path.name)
        tasks[next(filter(None, known), otherwise)].append(configuration)
    varied = {name for own in tasks.values() for each in own for name, _ in each.values.items() - own[0].values.items()}
    found = []
    for task, own in tasks.items():
        if len(own) > _MOST_CONFIGURATIONS:
            warnings.append(f"{task}: drawing the best {_MOST_CONFIGURATIONS} of {len(own):,} configurations.")
        for configuration in own[:_MOST_CONFIGURATIONS]:
            # A line ends with its shortest seed, so those cut short give way to those that finished.
            trials = [trial for trial in configuration.scored if trial.state == "finished"] or configuration.scored
            seeds = len(configuration.trials)
            notes = [f"{seeds} seeds" if len(trials) == seeds else f"{len(trials)} of {seeds} seeds"] * (seeds > 1)
            notes += sorted({trial.state for trial in trials} - {"finished"})
            shown = {name: value for name, value in configuration.values.items() if name in varied}
            label = f"{shown.pop('alg', '')} {describe(shown)}".strip()
            if cut_short := len(configuration.scored) - len(trials):
                warnings.append(
                    f"{label or task}: left out {cut_short} of {seeds} seeds for not having finished, "
                    "which may flatter the others."
                )
            runs = [sweep.run(trial.number) for trial in trials]
            found.append(Experiment(task, label or "all trials", runs, ", ".join(notes)))
    return found


def _legend(found: list[Experiment]) -> dict[str, str]:
    notes = defaultdict[str, dict[str, None]](dict)
    for each in found:
        notes[each.label] |= dict.fromkeys(filter(None, [each.note]))
    return {label: f"{label} ({'; '.join(own)})" if own else label for label, own in notes.items()}


def _metric_name(typed: Any) -> Any:
    """The tester's curves are its metrics under another name."""
    return RETURN if typed == "eval/greedy_score" else typed.removeprefix("eval/") if isinstance(typed, str) else typed


def _check_exists(metric: Metric, sources: list[RunCurves]) -> None:
    if not any(source.exists for source in sources):
        tags = sorted({tag for source in sources for tag in source.tags if not tag.startswith("eval/reported/")})
        names = [_metric_name(tag).removeprefix(INFO) for tag in tags]
        hint = suggestion(metric.name, names)
        raise InputError(
            f"--metric: no run has a curve of {metric.name!r}.{hint} There are {', '.join(names) or RETURN}."
        )


def _by_seed(values: np.ndarray, seeds: list[Any]) -> np.ndarray:
    """Runs that share a seed are not independent, so together they give one curve."""
    return np.array([values[[seed == own for own in seeds]].mean(0) for seed in dict.fromkeys(seeds)])
