"""How a dataclass field declares a flag: its annotation says what it takes, and `Group` adds the rest."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar, cast, get_origin, get_type_hints

from worker.common.conversion import convert, unwrapped

T = TypeVar("T")


@dataclass(frozen=True)
class Flag:
    group: str
    help: str
    metavar: str = ""
    short: str | None = None
    fixed: bool = False
    """A resume cannot change it, because the saved weights or scores depend on it."""
    repeated: bool = False
    """It may be given several times, and commas in its values stay text."""
    affects_score: bool = False
    """Scores that were taken under different values of it cannot be compared."""
    read: Callable[[Any], Any] | None = None
    """For a syntax of its own. It runs before the type is checked."""
    hint: Any = None
    default: Any = None

    @property
    def is_list(self) -> bool:
        return get_origin(unwrapped(self.hint)[0]) is tuple

    def parse(self, value: Any) -> Any:
        if self.read and value is not None:
            value = self.read(value)
        elif self.repeated and not isinstance(value, list | tuple):
            value = [value]
        return convert(self.hint, value)


class Group:
    """A panel of `--help`. Calling it declares one flag in that panel, with any more of `Flag`'s fields."""

    def __init__(self, title: str) -> None:
        self._title = title

    def __call__(self, default: T, help: str, **more: Any) -> T:
        return cast(T, field(default=default, metadata={"flag": Flag(self._title, help, **more)}))


option = Group("Algorithm")
"""Declares an option of an algorithm, built-in or not, with a default and some help."""
_declared: dict[type, dict[str, Flag]] = {}


def flags_of(holder: type) -> dict[str, Flag]:
    if holder not in _declared:
        _declared[holder] = _read_flags(holder)
    return _declared[holder]


def _read_flags(holder: type) -> dict[str, Flag]:
    hints, flags = get_type_hints(holder, include_extras=True), {}
    for each in fields(holder):
        if declared := each.metadata.get("flag"):
            flag = replace(declared, hint=hints[each.name], default=each.default)
            usual = "N,N" if flag.is_list else {int: "N", float: "X"}.get(unwrapped(flag.hint)[0], "TEXT")
            flags[each.name] = replace(flag, metavar=flag.metavar or usual)
    return flags


def long_flag(name: str) -> str:
    return "--" + name.replace("_", "-")
