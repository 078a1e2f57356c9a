"""Which runs are seeds of one experiment, and what tells the experiments apart."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from worker.common.flags import long_flag
from worker.config.flags import FLAGS, KEYED, show_value
from worker.run.folder import RunFolder
from worker.settings import PLACEMENT, Settings

_OF_THE_TASK = ("env_id", "config", "env_arg", "wrapper", "max_episode_length", "eval_env_arg", "eval_max_steps")
_BOOKKEEPING = {
    "seed",
    "log",
    "track",
    "remotes",
    "check_env",
    "kernels",
    "env_processes",
    "eval_freq",
    "eval_num",
    *PLACEMENT,
}
_BOOKKEEPING |= {name for name, flag in FLAGS.items() if flag.group == FLAGS["keep_last"].group}
_OF_THE_METHOD = [name for name in FLAGS if name not in {*_BOOKKEEPING, *_OF_THE_TASK}]


@dataclass(frozen=True)
class Experiment:
    """Runs that differ only in their seed."""

    task: str
    label: str
    runs: list[RunFolder]


def experiments(folders: Iterable[RunFolder]) -> list[Experiment]:
    """Task by task, in the order in which they were named. A run that is named twice counts once."""
    tasks: dict[str, dict[str, list[RunFolder]]] = defaultdict(lambda: defaultdict(list))
    for folder in {folder.path: folder for folder in folders}.values():
        settings = _effective(folder)
        values = settings.values
        # A config's contents count, and not where it lay.
        task = repr([settings.collect, *(getattr(settings, name) for name in _OF_THE_TASK if name != "config")])
        tasks[task][repr([values.get(name) for name in _OF_THE_METHOD])].append(folder)
    groups = [list(methods.values()) for methods in tasks.values()]
    examples = [[_effective(runs[0]) for runs in of_task] for of_task in groups]
    names = _labels([of_task[0] for of_task in examples], _task, _OF_THE_TASK)
    return [
        Experiment(task, label, runs)
        for task, of_task, settings in zip(names, groups, examples, strict=True)
        for label, runs in zip(_labels(settings, _algorithm, _OF_THE_METHOD), of_task, strict=True)
    ]


def _effective(run: RunFolder) -> Settings:
    """The order of KEY=VALUE does not count."""
    settings = run.read_run().settings
    return settings.changed(**{name: tuple(sorted(getattr(settings, name))) for name in KEYED})


def _task(settings: Settings, _: str = "") -> str:
    return settings.env_id


def _algorithm(settings: Settings, flag: str = "alg") -> str:
    """The one that has the `flag`. A subclass shares all but its own options with its base."""
    return settings.alg if flag in ("alg", "alg_arg") else settings.base_alg or settings.alg


def _labels(rivals: Sequence[Settings], owner: Callable[..., str], names: Sequence[str]) -> list[str]:
    """A name, and the flags that differ among those with one `owner`. Another algorithm has many other defaults."""
    values: dict[tuple[str, str], set[str]] = defaultdict(set)
    for settings in rivals:
        for name, value in settings.values.items():
            values[owner(settings, name), name].add(show_value(value))
    # Random actions in evaluation are nobody's default, and lower a score.
    always = {"eps_eval"} if len({settings.eps_eval for settings in rivals}) > 1 else set()
    labels, seen = [], defaultdict[str, int](int)
    for settings in rivals:
        differing = [name for name in names if len(values[owner(settings, name), name]) > 1 or name in always]
        label = " ".join([owner(settings), *(_as_typed(name, settings) for name in differing)])
        seen[label] += 1
        labels.append(label + (f" #{seen[label]}" if seen[label] > 1 else ""))
    return labels


def _as_typed(name: str, settings: Settings) -> str:
    value = settings.values.get(name)
    if isinstance(value, bool):
        return long_flag(name if value else f"no_{name}")
    return f"{long_flag(name)} {'none' if value in (None, ()) else show_value(value)}"
