"""Four layers make a setting: the algorithm's config, the table of defaults by kind of task, the preset, the flags."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from worker.algorithms.spec import AlgorithmSpec
from worker.envs.task import Task


class Row(NamedTuple):
    """A value in it may be a function of the `Run`, and so of the values that the other settings end up with."""

    kind: str
    """Of task, as a dry run names it."""
    applies: Callable[["Run"], bool]
    values: Mapping[str, Any]


class Run:
    """Has an attribute for each setting, which is worked out when it is first asked for."""

    def __init__(self, task: Task, name: str, spec: AlgorithmSpec, table: Sequence[Row], given: Mapping[str, Any]):
        """`name` is that of the built-in algorithm, and `given` holds the preset's values and the flags'."""
        self.task, self.name, self.spec, self.given = task, name, spec, given
        self._table = table
        self.kinds: dict[str, str] = {}
        """For each setting that the table has decided, the row that did."""

    def __getattr__(self, setting: str) -> Any:
        value = self.given[setting] if setting in self.given else self._default(setting)
        setattr(self, setting, value)
        return value

    def _default(self, setting: str) -> Any:
        for row in reversed(self._table):
            if setting in row.values and row.applies(self):
                self.kinds[setting] = row.kind
                return row.values[setting](self) if callable(row.values[setting]) else row.values[setting]
        return self.spec.default_of(setting)
