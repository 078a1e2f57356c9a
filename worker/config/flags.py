"""How a field of the settings declares its flag."""

from dataclasses import dataclass, field
from typing import Any

from worker.config.parsers import Parser


@dataclass(frozen=True)
class Flag:
    group: str
    parse: Parser
    help: str
    metavar: str
    short: str | None
    fixed: bool
    """A resume cannot change it, because the saved weights or scores depend on it."""
    repeated: bool
    affects_score: bool
    """Scores that were taken under different values of it cannot be compared."""


def long_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class Group:
    """A panel of `--help`. Calling it declares one flag in that panel."""

    def __init__(self, title: str) -> None:
        self._title = title

    def __call__(
        self,
        default: Any,
        parse: Parser,
        help: str,
        *,
        metavar: str = "",
        short: str | None = None,
        fixed: bool = False,
        repeated: bool = False,
        affects_score: bool = False,
    ) -> Any:
        metavar = metavar or {int: "N", float: "X", tuple: "N,N"}.get(type(default), "TEXT")
        flag = Flag(self._title, parse, help, metavar, short, fixed, repeated, affects_score)
        return field(default=default, metadata={"flag": flag})
