"""Which runs are seeds of one experiment, and what tells the experiments apart."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from launch.runs.transfer import Variant
from worker.common.flags import long_flag
from worker.config.flags import FLAGS, KEYED, show_value
from worker.run.folder import RunFolder
from worker.settings import PLACEMENT, Settings

_OF_AN_ENVIRONMENT = ("env_id", "config", "env_arg", "wrapper", "max_episode_length")
_OF_THE_TASK = (*_OF_AN_ENVIRONMENT, "eval_max_steps", "two_sided")
_OF_EVALUATION = ("eval_freq", "eval_num", "eval_env_arg", "eval_max_steps", "metric", "minimize", "missing")
_BOOKKEEPING = {"seed", "log", "track", "remotes", "check_env", "kernels", "env_processes", *_OF_EVALUATION, *PLACEMENT}
_BOOKKEEPING |= {"simulator", "lockstep"}
_BOOKKEEPING |= {name for name, flag in FLAGS.items() if flag.group == FLAGS["keep_last"].group}
_OF_THE_METHOD = [name for name in FLAGS if name not in _BOOKKEEPING]
"""With the environment that it trained on, which need not be the one that it is scored on."""
_NOBODYS_DEFAULT = (*_OF_AN_ENVIRONMENT, "eps_eval", "callback", "train_wrapper", "init_from", "init_encoder", "demos")
"""Flags that also set one algorithm's runs apart from another's."""


@dataclass(frozen=True)
class Experiment:
    """Runs that differ only in their seed."""

    task: str
    label: str
    runs: list[RunFolder]
    note: str = ""
    """What a legend adds to the label."""


def experiments(folders: Iterable[RunFolder], variant: Variant | None = None) -> list[Experiment]:
    """By the task that they are scored on, in the order in which they were named. A run named twice counts once."""
    variant = variant or Variant()
    tasks: dict[str, dict[str, list[RunFolder]]] = defaultdict(lambda: defaultdict(list))
    for folder in {folder.path: folder for folder in folders}.values():
        settings = folder.read_run().settings
        tasks[_identity(variant.applied(settings), _OF_THE_TASK)][_identity(settings, _OF_THE_METHOD)].append(folder)
    groups = [list(methods.values()) for methods in tasks.values()]
    examples = [[runs[0].read_run().settings for runs in of_task] for of_task in groups]
    played = [variant.applied(of_task[0]) for of_task in examples]
    typed = {"eval_max_steps" if name == "max_steps" else name: value for name, value in variant.flags.items()}
    names = _labels(played, _task, _OF_THE_TASK[1:], typed)
    return [
        Experiment(task, label, runs)
        for task, of_task, rivals in zip(names, groups, examples, strict=True)
        for label, runs in zip(_labels(rivals, _algorithm, _OF_THE_METHOD, {}), of_task, strict=True)
    ]


def doubts_about_seeds(experiment: Experiment) -> Iterator[str]:
    """Why its runs may not be independent repeats of one method."""
    runs = {folder.path: folder.read_run() for folder in experiment.runs if folder.run_json.exists()}
    whose = f"{experiment.task}: runs of {experiment.label}"
    if len({run.settings.seed for run in runs.values()}) < len(runs):
        yield f"{whose} share a seed. They are not independent, so their mean counts once."
    if len({tuple(each.fingerprint for each in run.code if each.is_used) for run in runs.values()} - {()}) > 1:
        yield f"{whose} were trained with different code. If that matters, give them labels of their own."
    for path, run in runs.items():
        if changed := [long_flag(name) for name in _OF_THE_METHOD if name in run.earlier_settings]:
            yield f"{path} counts with its latest settings, but a resume changed {', '.join(changed)}."


def _identity(settings: Settings, names: Collection[str]) -> str:
    """A config's contents count, and not where it lay. The order of KEY=VALUE does not count."""
    values = settings.values | {"config": settings.collect}
    return repr([sorted(values[name]) if name in KEYED else values.get(name) for name in names])


def _task(settings: Settings, _: str = "") -> str:
    return settings.env_id


def _algorithm(settings: Settings, flag: str = "alg") -> str:
    """The one that has the `flag`. A subclass shares all but its own options with its base."""
    if flag in _NOBODYS_DEFAULT:
        return ""
    return settings.alg if flag in ("alg", "alg_arg") else settings.base_alg or settings.alg


def _labels(
    rivals: Sequence[Settings], owner: Callable[..., str], names: Sequence[str], typed: dict[str, Any]
) -> list[str]:
    """A name, and the flags that were `typed` or that differ among those with one `owner`.

    Another algorithm has many other defaults.
    """
    values: dict[tuple[str, str], set[str]] = defaultdict(set)
    for settings in rivals:
        own = settings.values | {"config": settings.collect}
        for name in own.keys() & names:
            values[owner(settings, name), name].add(repr(sorted(own[name]) if name in KEYED else own[name]))
    labels, seen = [], defaultdict[str, int](int)
    for settings in rivals:
        shown = {name: settings.values.get(name) for name in names if len(values[owner(settings, name), name]) > 1}
        label = " ".join(
            [owner(settings), *(_as_typed(name, (typed | shown)[name]) for name in names if name in typed | shown)]
        )
        seen[label] += 1
        labels.append(label + (f" #{seen[label]}" if seen[label] > 1 else ""))
    return labels


def _as_typed(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return long_flag(name if value else f"no_{name}")
    value = tuple(sorted(value)) if name in KEYED else value
    return f"{long_flag(name)} {'none' if value in (None, ()) else show_value(value)}"
