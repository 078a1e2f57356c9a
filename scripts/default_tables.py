"""The tables of defaults in docs/flags.md, worked out for an example of each kind of task. For flag_reference.py."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple
from unittest import mock

from gymnasium.spaces import Box, Discrete

from worker.algorithms.catalogue import ALGORITHMS, ALL_SPECS, BY_HEADING
from worker.algorithms.spec import AlgorithmSpec
from worker.common.flags import flags_of, long_flag
from worker.config import defaults
from worker.config.flags import FLAGS, as_arguments, show_value
from worker.config.layers import Run
from worker.envs.families import families, family_of
from worker.envs.goals import ACHIEVED, DESIRED
from worker.envs.task import Part, Task
from worker.settings import Settings

CORES = 8
_CONVOLUTIONS = ("f_num", "f_size", "f_stride", "f_pad")


class Example(NamedTuple):
    task: Task
    env_id: str = "CartPole-v1"
    """It stands only for its family."""
    given: Mapping[str, Any] = {}


_VECTOR = Task((0, 0, 0), 1.0, 1, vector_size=8, action_space=Discrete(4), time_limit=1000)
_CONTINUOUS = replace(_VECTOR, action_space=Box(-1, 1, (2,)))
_GRID = replace(_VECTOR, image_shape=(4, 10, 10), vector_size=0)
_SCREEN = replace(_GRID, image_shape=(4, 84, 84))
_GOALS = tuple(Part((key,), False, 0, 2, (2,)) for key in (ACHIEVED, DESIRED))


def _takes(spec: AlgorithmSpec, example: Example) -> bool:
    return family_of(Settings(env_id=example.env_id)).actions(example.task) in spec.actions


def _examples_for(name: str) -> dict[str, Example]:
    spec = ALL_SPECS[name]
    takes_discrete = _takes(spec, Example(_VECTOR))
    vector = _VECTOR if takes_discrete else _CONTINUOUS
    examples = {"Vector": Example(vector)}
    if takes_discrete:
        examples |= {"Continuous": Example(_CONTINUOUS), "Tabular": Example(replace(vector, is_tabular=True))}
    for kind, task in (("Small image", _GRID), ("Large image", _SCREEN)):
        examples[kind] = Example(replace(task, action_space=vector.action_space))
    examples |= {"Board game": Example(_GRID, "openspiel:go"), "mtsp": Example(_VECTOR, "mtsp")}
    if name in family_of(Settings(env_id="maze")).original_algorithms:
        examples["Collect"] = Example(_GRID, "maze")
    return {kind: example for kind, example in examples.items() if _takes(spec, example)}


def _values(name: str, example: Example) -> dict[str, Any]:
    task, spec, family = example.task, ALL_SPECS[name], family_of(Settings(env_id=example.env_id))
    run = Run(task, name, spec, defaults.table_for(name, family, task, example.given), example.given)
    with mock.patch.object(defaults, "cores", return_value=CORES):
        return {flag: getattr(run, flag) for flag in spec.flags if flag not in example.given}


def shown(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "" if value in (None, (), "") else f"`{show_value(value)}`"


def table(head: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    head = list(head)
    return "\n".join([f"| {' | '.join(head)} |", "|---" * len(head) + "|", *(f"| {' | '.join(row)} |" for row in rows)])


def _cell(flag: str, values: Mapping[str, Any]) -> str:
    is_unused = flag in _CONVOLUTIONS and values["model"] != "CNN"
    return "" if is_unused else shown(values[flag]) or "empty"


def by_kind() -> Iterator[str]:
    """For each algorithm, the flags that some kind of task moves from the value in the list of flags."""
    for heading, spec in BY_HEADING.items():
        name = next(name for name, other in ALL_SPECS.items() if other is spec)
        columns = {kind: _values(name, example) for kind, example in _examples_for(name).items()}
        rows = []
        for flag in sorted(spec.flags, key=list(FLAGS).index):
            listed = spec.default_of(flag) if flag in flags_of(spec.options) else FLAGS[flag].default
            if any(values[flag] != listed for values in columns.values()):
                rows.append([f"`{long_flag(flag)}`", *(_cell(flag, values) for values in columns.values())])
        yield f"### Defaults of {heading}\n\n{table(['Flag', *columns], rows)}"


def _typed(values: Mapping[str, Any]) -> str:
    return " ".join(f"`{' '.join(as_arguments({flag: value}))}`" for flag, value in values.items())


def further_changes() -> str:
    """What goals and demonstrations change on a vector. Algorithms that change alike share a row."""
    rows = defaultdict(list)
    for case, parts, given in (
        ("Goals", _GOALS, {}),
        ("`--demos`", (), {"demos": "dataset"}),
        ("`--demos --offline`", (), {"demos": "dataset", "offline": True}),
    ):
        for name in ALGORITHMS:
            if plain := _examples_for(name).get("Vector"):
                before = _values(name, plain)
                after = _values(name, Example(replace(plain.task, parts=parts), given=given))
                if changes := {flag: value for flag, value in after.items() if value != before[flag]}:
                    rows[case, _typed(changes)].append(name)
    return table(
        ["With", "Algorithms", "Defaults"], ([case, ", ".join(names), flags] for (case, flags), names in rows.items())
    )


def by_family() -> str:
    rows = ((family.name, family(Settings()).defaults(_GRID, ())) for family in families())
    return table(["Family", "Defaults"], ([name, _typed(values)] for name, values in rows if values))
