"""The runs that a user has named, and their own names for the groups and tasks among them."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from launch.comparison.grouping import Experiment
from launch.state.status import read_status
from launch.sweeps.finding import folder_at, folders_under
from launch.sweeps.folder import PRUNED, SweepFolder
from worker.common.conversion import Text, checked
from worker.common.errors import InputError
from worker.run.folder import RunFolder

MOST_RUNS = 10_000


@dataclass(frozen=True)
class Selection:
    arguments: list[list[str]]
    """The paths that each argument stands for."""
    labels: Sequence[str] = ()
    task_labels: Sequence[str] = ()
    labels_arguments: bool = False
    """Each label is known to be that of an argument, and not of a method."""

    @classmethod
    def typed(cls, runs: Sequence[Any], labels: Any = None, task_labels: Any = None) -> Self:
        """Each of the `runs` is a path or several. They may also be one dict from labels to those."""
        if is_dict := len(runs) == 1 and isinstance(runs[0], Mapping):
            if labels:
                raise InputError("labels: the keys of the dict are the labels already")
            labels, runs = list(runs[0]), list(runs[0].values())
        arguments = [[checked("runs", Text, path) for path in _listed(each)] for each in runs]
        if not (is_dict or len(arguments) == len(_listed(labels))):
            arguments = [[path] for paths in arguments for path in paths]
        if not any(arguments):
            raise InputError("name the runs or sweeps")
        texts = (
            [checked(flag, Text, str(text)) for text in _listed(own)]
            for flag, own in (("--label", labels), ("--task-label", task_labels))
        )
        return cls(arguments, next(texts), next(texts), is_dict)

    def relabelled(self, found: list[Experiment], runs: Sequence[Sequence[RunFolder]]) -> list[Experiment]:
        """`runs` are those of each argument. There is a label for each argument, or else for each method."""
        tasks = _renaming("--task-label", [each.task for each in found], self.task_labels, "task")
        found = [replace(each, task=tasks.get(each.task, each.task)) for each in found]
        if not self.labels:
            return found
        method_of = {run.path: each.label for each in found for run in each.runs}
        is_mixed = any(len({method_of.get(run.path) for run in own} - {None}) > 1 for own in runs)
        fits_methods = len(self.labels) == len(set(method_of.values()))
        is_twofold = len(self.labels) == len(runs) and fits_methods and is_mixed and not self.labels_arguments
        if is_twofold and _share_a_method(found, runs):
            raise InputError(
                "--label: there are as many RUN arguments as methods, so the labels could be meant for either. "
                "To label the methods, name each run, or one folder above them all. To label the arguments, "
                "compare one method at a time."
            )
        if not self.labels_arguments and (len(self.labels) != len(runs) or (fits_methods and is_mixed)):
            in_order = [method_of[run.path] for own in runs for run in own if run.path in method_of]
            methods = _renaming(
                "--label", in_order, self.labels, f"of the {len(runs):,} RUN arguments, or for each of the methods"
            )
            return [replace(each, label=methods[each.label], note="") for each in found]
        label_of = {run.path: label for label, own in reversed([*zip(self.labels, runs, strict=True)]) for run in own}
        pieces = defaultdict[tuple[str, str, str], list[RunFolder]](list)
        for each in found:
            for run in each.runs:
                pieces[each.task, label_of[run.path], each.label].append(run)
        # Runs with other settings are never taken for seeds of one method.
        methods_under = Counter((task, label) for task, label, _ in pieces)
        return [
            Experiment(task, label if methods_under[task, label] == 1 else f"{label}: {method}", own)
            for (task, label, method), own in pieces.items()
        ]


def folders_at(path: str) -> list[RunFolder | SweepFolder]:
    """A folder that is neither a run nor a sweep stands for those under it."""
    top = folder_at(path)
    if found := [top] if isinstance(top, SweepFolder) or top.run_json.exists() else folders_under(top.path):
        return found
    raise InputError(f"{top.path} holds no run")


def fit_to_compare(runs: Sequence[RunFolder], warnings: list[str]) -> list[RunFolder]:
    """The `warnings` gain what was left out."""
    reasons = {run.path: reason for run in runs if (reason := _why_left_out(run))}
    for reason, number in Counter(reasons.values()).items():
        example = next(path for path, own in reasons.items() if own == reason)
        others = f" and {number - 1:,} more" if number > 1 else ""
        warnings.append(f"Left out for {reason}, which may flatter the other seeds: {example}{others}.")
    warnings += [f"{run.path}: {text}" for run in runs if run.path in reasons for text in read_status(run).warnings]
    return [run for run in runs if run.path not in reasons]


def check_number_of(runs: Sequence[Sequence[RunFolder]]) -> None:
    if (count := sum(map(len, runs))) > MOST_RUNS:
        raise InputError(f"that is {count:,} runs. The limit is {MOST_RUNS:,}.")


def _share_a_method(found: list[Experiment], arguments: Sequence[Sequence[RunFolder]]) -> bool:
    """On one task."""
    position = {run.path: index for index, own in enumerate(arguments) for run in own}
    return any(len({position.get(run.path) for run in each.runs} - {None}) > 1 for each in found)


def _why_left_out(run: RunFolder) -> str | None:
    status = read_status(run)
    if status.state == "failed":
        return "having failed"
    if status.state == "stopped" and (status.reason or "").startswith(PRUNED):
        return "having been pruned"
    return None if status.checkpoint_step else "having no trained checkpoint"


def _listed(value: Any) -> list[Any]:
    is_several = isinstance(value, Iterable) and not isinstance(value, str | bytes | os.PathLike)
    return list(value) if is_several else [] if value is None else [value]


def _renaming(flag: str, names: Sequence[str], labels: Sequence[str], what: str) -> dict[str, str]:
    distinct = list(dict.fromkeys(names))
    if labels and not len(distinct) == len(labels) == len(set(labels)):
        raise InputError(f"{flag}: give a different one for each {what}, in this order: {'; '.join(distinct)}")
    return dict(zip(distinct, labels, strict=False))
