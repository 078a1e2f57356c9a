"""What a comparison has found, as rows that pandas.DataFrame takes."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from launch.comparison.statistics import (
    FEWEST_SEEDS_FOR_A_DIFFERENCE,
    Estimate,
    estimate,
    interquartile_mean,
    mean,
    probability_of_improvement,
)
from launch.comparison.tables import ComparisonRows, Row, as_text

ALL_TASKS = "all tasks"
MOST_GROUPS_IN_PAIRS = 12
"""Among more, only the best is set against each of the others."""


class Comparison(ComparisonRows):
    @classmethod
    def of(cls, runs: list[Row], warnings: Sequence[str] = ()) -> "Comparison":
        """Each run has a task, a label, a step and a score. Within a task, the group with the highest mean is first."""
        tasks: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
        for run in runs:
            tasks[run["task"]][run["label"]].append(run)
        groups, pairs, shared = [], [], defaultdict[tuple[str, str], list[list[float]]](list)
        for task, of_task in tasks.items():
            scores = {label: _by_seed(own) for label, own in of_task.items()}
            order = sorted(scores, key=lambda label: -fmean(scores[label]))
            groups += [_group(task, label, of_task[label], scores[label]) for label in order]
            count = None if len(order) <= MOST_GROUPS_IN_PAIRS else len(order) - 1
            for first, second in itertools.islice(itertools.combinations(order, 2), count):
                pairs.append(_pair(task, first, second, [scores[first], scores[second]]))
                labels = (second, first) if (second, first) in shared else (first, second)
                shared[labels] += [scores[label] for label in labels]
        pairs += [_pair(ALL_TASKS, *labels, each) for labels, each in shared.items() if len(each) == 2 * len(tasks) > 2]
        return cls(groups, pairs, runs, list(warnings))

    def __str__(self) -> str:
        return as_text(self)


def _by_seed(runs: list[Row]) -> list[float]:
    """Runs that share a seed are not independent, so together they give one score."""
    scores = defaultdict[int, list[float]](list)
    for position, run in enumerate(runs):
        scores[run.get("seed", position)].append(run["score"])
    return [fmean(own) for own in scores.values()]


def _group(task: str, label: str, runs: list[Row], scores: list[float]) -> Row:
    row = {
        "task": task,
        "label": label,
        "seeds": len(scores),
        "step": round(sum(run["step"] for run in runs) / len(runs)),
    }
    return row | _columns("mean", estimate(mean, scores)) | _columns("iqm", estimate(interquartile_mean, scores))


def _pair(task: str, label: str, other: str, samples: list[list[float]]) -> Row:
    probability = probability_of_improvement(*samples)
    row = {"task": task, "label": label, "other": other} | _columns("probability", probability)
    return row | {"finding": _finding(probability, min(map(len, samples)))}


def _finding(probability: Estimate, seeds: int) -> str:
    _, low, high = probability
    if low is not None and high is not None and not low <= 0.5 <= high:
        return "better" if low > 0.5 else "worse"
    return "too few seeds" if seeds < FEWEST_SEEDS_FOR_A_DIFFERENCE else "no difference shown"


def _columns(name: str, found: Estimate) -> Row:
    return {name: found.value, f"{name}_low": found.low, f"{name}_high": found.high}
