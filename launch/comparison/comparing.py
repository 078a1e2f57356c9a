"""From folders to a comparison: group the runs, choose their checkpoints, and score each on fresh episodes."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from launch.comparison.common_step import Choice, choose, doubts
from launch.comparison.grouping import Experiment, experiments
from launch.comparison.result import MOST_GROUPS_IN_PAIRS, Comparison, Row
from launch.comparison.statistics import FEWEST_SEEDS_FOR_A_DIFFERENCE
from launch.state.status import read_status
from launch.sweeps.finding import folder_at, folders_under
from launch.sweeps.folder import PRUNED, SweepFolder
from worker.common.conversion import PositiveCount, checked
from worker.common.errors import InputError
from worker.config.flags import parse_value
from worker.run.folder import RunFolder

EPISODES = 100
_MOST_RUNS = 10_000


def compare(
    paths: Sequence[str],
    episodes: Any = None,
    step: Any = None,
    on_progress: Callable[[int, int], None] = lambda *_: None,
    trust: bool = False,
) -> Comparison:
    """`on_progress` is told how many of how many runs are scored."""
    episodes = EPISODES if episodes is None else parse_value("eval_num", episodes, "--episodes")
    step = None if step is None else checked("--step", PositiveCount, step)
    warnings: list[str] = []
    runs = [run for path in paths for run in _runs_at(path, warnings)]
    if not runs:
        raise InputError(
            " ".join(["there is no trained run to compare.", *warnings]) if paths else "name the runs or sweeps"
        )
    if len(runs) > _MOST_RUNS:
        raise InputError(f"that is {len(runs):,} runs. The limit is {_MOST_RUNS:,}.")
    planned: list[tuple[Experiment, Choice]] = []
    for task, together in itertools.groupby(experiments(runs), key=lambda experiment: experiment.task):
        rivals = list(together)
        choices = choose(rivals, step)
        warnings += [*doubts(task, list(choices.values()), step), *_about_seeds(task, rivals, choices)]
        planned += [(experiment, choices[run.path]) for experiment in rivals for run in experiment.runs]
    warnings += _about_variants(planned)
    rows, runs_by_warning = [], defaultdict[str, list[str]](list)
    for done, (experiment, choice) in enumerate(planned):
        on_progress(done, len(planned))
        row, own_warnings = _score(choice, episodes, trust)
        rows.append({"task": experiment.task, "label": experiment.label} | row)
        for warning in dict.fromkeys([*read_status(choice.run).warnings, *own_warnings]):
            runs_by_warning[warning].append(row["path"])
    found = Comparison.of(rows)
    warnings += _about_missing_intervals(found.groups)
    warnings += [f"{', '.join(paths)}: {warning}" for warning, paths in runs_by_warning.items()]
    return replace(found, warnings=list(dict.fromkeys(warnings)))


def _runs_at(path: str, warnings: list[str]) -> list[RunFolder]:
    """A folder that is neither a run nor a sweep stands for those under it."""
    top = folder_at(path)
    found = [top] if isinstance(top, SweepFolder) or top.run_json.exists() else folders_under(top.path)
    if not found:
        raise InputError(f"{top.path} holds no run")
    runs = [run for folder in found for run in (_trials(folder) if isinstance(folder, SweepFolder) else [folder])]
    reasons = {run.path: reason for run in runs if (reason := _why_left_out(run))}
    for reason, number in Counter(reasons.values()).items():
        example = next(path for path, own in reasons.items() if own == reason)
        others = f" and {number - 1:,} more" if number > 1 else ""
        warnings.append(f"Left out for {reason}, which may flatter the other seeds: {example}{others}.")
    warnings += [f"{run.path}: {text}" for run in runs if run.path in reasons for text in read_status(run).warnings]
    return [run for run in runs if run.path not in reasons]


def _trials(folder: SweepFolder) -> list[RunFolder]:
    from launch.sweeps.status import Observer  # Needs Optuna, which runs can do without.

    status = Observer(folder).status()
    trials = [status.best_trial] if status.definition.search.pbt else status.trials
    return [run for trial in trials if (run := folder.run(trial.number)).run_json.exists()]


def _why_left_out(run: RunFolder) -> str | None:
    status = read_status(run)
    if status.state == "failed":
        return "having failed"
    if status.state == "stopped" and (status.reason or "").startswith(PRUNED):
        return "having been pruned"
    return None if status.checkpoint_step else "having no trained checkpoint"


def _about_seeds(task: str, rivals: list[Experiment], choices: dict[Any, Choice]) -> Iterator[str]:
    seeds = {each.label: len({choices[run.path].settings.seed for run in each.runs}) for each in rivals}
    if len(rivals) > 1 and (few := [label for label, own in seeds.items() if own < FEWEST_SEEDS_FOR_A_DIFFERENCE]):
        whom = few[0] if len(few) == 1 else f"{len(few):,} groups"
        yield f"{task}: too few seeds for {whom}. It takes {FEWEST_SEEDS_FOR_A_DIFFERENCE} to show a difference."
    for each in rivals:
        if seeds[each.label] < len(each.runs):
            yield f"{task}: runs of {each.label} share a seed. They are not independent, so their mean counts once."
    if len(rivals) > MOST_GROUPS_IN_PAIRS:
        yield f"{task}: of {len(rivals):,} groups, only the first is set against the others."


def _about_variants(planned: list[tuple[Experiment, Choice]]) -> Iterator[str]:
    tasks = defaultdict[str, dict[str, None]](dict)
    for experiment, choice in planned:
        tasks[choice.settings.env_id][experiment.task] = None
    for env_id, own in tasks.items():
        if len(own) > 1:
            yield f"{env_id} was run as {len(own):,} tasks, whose scores cannot be compared: {'; '.join(own)}."


def _about_missing_intervals(groups: list[Row]) -> Iterator[str]:
    for group in groups:
        if group["seeds"] > 1 and group["mean_low"] is None:
            yield f"{group['task']}: every seed of {group['label']} has the same score, which gives no interval."


def _score(choice: Choice, episodes: int, trust: bool) -> tuple[Row, list[str]]:
    """Also the evaluation's warnings."""
    from launch.runs.evaluate import evaluate, open_agent  # Imports torch, which takes seconds.

    # A live run may have pruned it meanwhile.
    source = choice.checkpoint if choice.checkpoint.exists() else choice.run.path
    result = evaluate(open_agent(source, last=True, trust=trust), episodes, baselines=False)
    where = {"path": str(choice.run.path), "seed": choice.settings.seed, "step": result.step}
    return where | {"score": result.mean, "stderr": result.stderr, "episodes": result.episodes}, result.warnings
