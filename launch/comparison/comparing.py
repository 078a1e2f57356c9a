"""From folders to a comparison: group the runs, choose their checkpoints, and score each on fresh episodes."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from launch.comparison.common_step import Choice, choose, doubts
from launch.comparison.grouping import Experiment, doubts_about_seeds, experiments
from launch.comparison.normalising import typed_references
from launch.comparison.result import MOST_GROUPS_IN_PAIRS, Comparison, Row
from launch.comparison.selection import Selection, check_number_of, fit_to_compare, folders_at
from launch.comparison.statistics import FEWEST_SEEDS_FOR_A_DIFFERENCE
from launch.runs.transfer import Variant
from launch.state.status import read_status
from launch.sweeps.folder import SweepFolder
from worker.common.conversion import PositiveCount, checked
from worker.common.errors import InputError
from worker.config.flags import parse_value
from worker.run.folder import RunFolder
from worker.run.metric import INFO, Metric

EPISODES = 100


class Scoring(NamedTuple):
    """How every run is scored."""

    episodes: int
    metric: Metric
    samples: bool
    variant: Variant
    trust: bool


def compare(
    selection: Selection,
    variant: Variant,
    *,
    episodes: Any = None,
    step: Any = None,
    metric: Any = None,
    minimize: Any = None,
    missing: Any = None,
    sample: bool = False,
    normalize: Any = None,
    trust: bool = False,
    on_progress: Callable[[int, int], None] = lambda *_: None,
) -> Comparison:
    """`on_progress` is told how many of how many runs are scored."""
    episodes = EPISODES if episodes is None else parse_value("eval_num", episodes, "--episodes")
    step = None if step is None else checked("--step", PositiveCount, step)
    warnings: list[str] = []
    planned = _plan(selection, variant, step, warnings)
    metric = Metric.typed((choice.settings for _, choice in planned), metric, minimize, missing)
    references = typed_references(normalize, [experiment.task for experiment, _ in planned], metric)
    scoring = Scoring(episodes, metric, checked("--sample", bool, sample), variant, trust)
    rows, runs_by_warning, reported = [], defaultdict[str, list[str]](list), defaultdict[str, set[str]](set)
    for done, (experiment, choice) in enumerate(planned):
        on_progress(done, len(planned))
        row, keys, own_warnings = _score(choice, scoring)
        rows.append({"task": experiment.task, "label": experiment.label} | row)
        reported[experiment.task] |= keys
        for warning in dict.fromkeys([*read_status(choice.run).warnings, *own_warnings]):
            runs_by_warning[warning].append(row["path"])
    for task, keys in reported.items():
        if metric.key.startswith(INFO) and metric.key not in keys and (fault := metric.fault(0, 1, sorted(keys))):
            raise InputError(f"--metric: on {task}, {fault}")
    found = Comparison.of(rows, metric, references)
    warnings += [*found.warnings, *_about_missing_intervals(found.groups)]
    warnings += [f"{', '.join(paths)}: {warning}" for warning, paths in runs_by_warning.items()]
    return replace(found, warnings=list(dict.fromkeys(warnings)))


def _plan(
    selection: Selection, variant: Variant, step: int | None, warnings: list[str]
) -> list[tuple[Experiment, Choice]]:
    """The checkpoints to score."""
    runs = [[run for path in paths for run in _runs_at(path, warnings)] for paths in selection.arguments]
    if not any(runs):
        raise InputError(" ".join(["there is no trained run to compare.", *warnings]))
    check_number_of(runs)
    found = selection.relabelled(experiments(itertools.chain(*runs), variant), runs)
    planned: list[tuple[Experiment, Choice]] = []
    for task, together in itertools.groupby(found, key=lambda experiment: experiment.task):
        rivals = list(together)
        choices = choose(rivals, step)
        warnings += [*doubts(task, list(choices.values()), step), *_about_seeds(task, rivals, choices)]
        planned += [(experiment, choices[run.path]) for experiment in rivals for run in experiment.runs]
    warnings += _about_variants(planned, variant)
    return planned


def _runs_at(path: str, warnings: list[str]) -> list[RunFolder]:
    found = (_trials(folder) if isinstance(folder, SweepFolder) else [folder] for folder in folders_at(path))
    return fit_to_compare(list(itertools.chain(*found)), warnings)


def _trials(folder: SweepFolder) -> list[RunFolder]:
    from launch.sweeps.status import Observer  # Needs Optuna, which runs can do without.

    status = Observer(folder).status()
    trials = [status.best_trial] if status.definition.search.pbt else status.trials
    return [run for trial in trials if (run := folder.run(trial.number)).run_json.exists()]


def _about_seeds(task: str, rivals: list[Experiment], choices: dict[Any, Choice]) -> Iterator[str]:
    seeds = {each.label: len({choices[run.path].settings.seed for run in each.runs}) for each in rivals}
    if len(rivals) > 1 and (few := [label for label, own in seeds.items() if own < FEWEST_SEEDS_FOR_A_DIFFERENCE]):
        whom = few[0] if len(few) == 1 else f"{len(few):,} groups"
        yield f"{task}: too few seeds for {whom}. It takes {FEWEST_SEEDS_FOR_A_DIFFERENCE} to show a difference."
    for each in rivals:
        yield from doubts_about_seeds(each)
    if len(rivals) > MOST_GROUPS_IN_PAIRS:
        yield f"{task}: of {len(rivals):,} groups, only the first is set against the others."


def _about_variants(planned: list[tuple[Experiment, Choice]], variant: Variant) -> Iterator[str]:
    tasks = defaultdict[str, dict[str, None]](dict)
    for experiment, choice in planned:
        tasks[variant.env_id or choice.settings.env_id][experiment.task] = None
    for env_id, own in tasks.items():
        if len(own) > 1:
            yield f"{env_id} was run as {len(own):,} tasks, whose scores cannot be compared: {'; '.join(own)}."


def _about_missing_intervals(groups: list[Row]) -> Iterator[str]:
    for group in groups:
        if group["seeds"] > 1 and group["mean_low"] is None:
            yield f"{group['task']}: every seed of {group['label']} has the same score, which gives no interval."


def _score(choice: Choice, scoring: Scoring) -> tuple[Row, set[str], list[str]]:
    """Also the keys of the numbers that its episodes reported, and the evaluation's warnings."""
    from launch.runs.evaluate import evaluate, open_agent  # Imports torch, which takes seconds.

    # A live run may have pruned it meanwhile.
    source = choice.checkpoint if choice.checkpoint.exists() else choice.run.path
    # One run may well have no success at all. Whether any has is checked at the end.
    metric = scoring.metric._replace(missing=scoring.metric.stand_in)
    try:
        agent = open_agent(source, last=True, variant=scoring.variant, trust=scoring.trust)
        samples = scoring.samples and agent.network.can_sample
        result = evaluate(agent, scoring.episodes, baselines=False, samples=samples, metric=metric)
    except InputError as error:
        raise InputError(str(error) if str(choice.run.path) in str(error) else f"{choice.run.path}: {error}") from None
    greedy = [f"{choice.settings.alg} has no distribution to sample from, so it played greedily."]
    row = {"path": str(choice.run.path), "seed": choice.settings.seed, "step": result.step}
    row |= {"score": result.mean, "stderr": result.stderr, "episodes": result.episodes}
    return row, {INFO + name for name in result.info}, result.warnings + greedy * (samples != scoring.samples)
