"""Parsers for values that users write, on the command line or in a file. Each names what it expected."""

import ast
import datetime
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from worker.common.errors import InputError

Parser = Callable[[Any], Any]

_NAMED_CONSTANTS = {"true": True, "false": False, "inf": math.inf, "nan": math.nan}


def parse_as(name: str, parse: Parser, value: Any) -> Any:
    """An error begins with the `name` under which the user gave the value."""
    try:
        return parse(value)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _describe(low: float, high: float) -> str:
    return f"from {low:,.16g} to {high:,.16g}" if math.isfinite(low) else ""


def _finite(value: Any) -> float:
    """NaN, which is in no range, for anything but a finite number."""
    try:
        parsed = float(str(value))
    except ValueError:
        return math.nan
    return parsed if math.isfinite(parsed) else math.nan


def number(low: float = -math.inf, high: float = math.inf, *, above: bool = False, below: bool = False) -> Parser:
    """`above` and `below` exclude the ends."""
    excluded = [end for end, is_open in ((low, above), (high, below)) if is_open]
    expected = f"a number {_describe(low, high)}".strip() + "".join(f", other than {end:g}" for end in excluded)

    def parse(value: Any) -> float:
        parsed = _finite(value)
        if not low <= parsed <= high or parsed in excluded:
            raise InputError(f"expected {expected}, but got {value!r}")
        return parsed

    return parse


def count(low: int, high: int = 10**15) -> Parser:
    """A whole number, also written as 1e6."""

    def parse(value: Any) -> int:
        parsed = _finite(value)
        if not (low <= parsed <= high and parsed.is_integer()):
            raise InputError(f"expected a whole number {_describe(low, high)}, but got {value!r}")
        return int(parsed)

    return parse


def boolean(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "0", "false", "no"):
        raise InputError(f"expected 1, true, yes, 0, false or no, but got {value!r}")
    return word in ("1", "true", "yes")


def text(value: Any) -> str:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise InputError(f"expected some text, but got {value!r}")
    return value


class _NamedConstants(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        name = node.id.lower()
        return ast.Constant(_NAMED_CONSTANTS[name]) if name in _NAMED_CONSTANTS else node


def _evaluate(source: str) -> Any:
    return ast.literal_eval(_NamedConstants().visit(ast.parse(source.strip(), mode="eval")))


def literal(value: str) -> Any:
    """A Python literal, which may hold true, false, inf and nan in any letter case, or else the text itself."""
    try:
        return _evaluate(value)
    except (ValueError, TypeError, SyntaxError):
        if re.search(r",\s*\w+=", value):
            raise InputError(
                f"{value!r} seems to hold another KEY=VALUE. Repeat the flag for each, or put text in quotes."
            ) from None
        return value


def call(value: str) -> tuple[str, list[Any], dict[str, Any]]:
    """module:Name, or module:Name(…) with literals, as the path, the arguments and the keywords."""
    if not (match := re.fullmatch(r"(.*?:[\w.]+)\s*(\(.*)", value.strip(), re.DOTALL)):
        return value, [], {}
    try:
        node = _NamedConstants().visit(ast.parse(f"_{match[2]}", mode="eval")).body
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and all(k.arg for k in node.keywords)):
            raise ValueError
        keywords = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in node.keywords}
        return match[1], list(map(ast.literal_eval, node.args)), keywords
    except (ValueError, TypeError, SyntaxError):
        raise InputError(
            f"the arguments in {value!r} must be literals: numbers, text in quotes, and lists or dicts of them"
        ) from None


def choice(*names: str, importable: bool = False) -> Parser:
    """One of `names` in any letter case or, if `importable`, a user's `module:Name`."""
    expected = ", ".join([*names, "module:Name"] if importable else names)

    def parse(value: Any) -> str:
        word = str(value).strip()
        if importable and ":" in word:
            return word
        for name in names:
            if name.lower() == word.lower():
                return name
        raise InputError(f"expected one of {expected}, but got {value!r}")

    return parse


def listed(item: Parser, shortest: int = 0, longest: int = 1024) -> Parser:
    """Items parted by commas, or a file's own list."""

    def parse(value: Any) -> tuple[Any, ...]:
        if isinstance(value, list | tuple):
            items = list(value)
        else:
            items = [part.strip() for part in str(value).split(",")] if str(value).strip() else []
        if not shortest <= len(items) <= longest:
            length = shortest if shortest == longest else f"{shortest} to {longest}"
            raise InputError(f"expected {length} values parted by commas, but got {value!r}")
        try:
            return tuple(map(item, items))
        except InputError as error:
            raise InputError(f"in the list {value!r}, {error}" if len(items) > 1 else str(error)) from None

    return parse


def repeated(item: Parser) -> Parser:
    """The values of a flag that may be given several times. Commas stay text."""
    return lambda value: tuple(map(item, value if isinstance(value, list | tuple) else [value]))


def assignments(value: Any) -> tuple[str, ...]:
    """KEY=VALUE texts, or a mapping of keys to values."""
    if isinstance(value, Mapping):
        value = [f"{key}={as_literal(each)}" for key, each in value.items()]
    texts = repeated(text)(value)
    for each in texts:
        if "=" not in each or not each.partition("=")[0].isidentifier():
            raise InputError(f"expected KEY=VALUE, but got {each!r}")
    return texts


def assigned(texts: Iterable[str]) -> dict[str, Any]:
    return {key: literal(value) for key, _, value in (each.partition("=") for each in texts)}


def as_literal(value: Any) -> str:
    """What `literal` reads back. Text keeps its quotes, so that "3" stays text. Paths and dates become text."""
    if isinstance(value, os.PathLike | datetime.date | datetime.time):
        value = str(value)
    written = repr(value.item() if getattr(value, "shape", None) == () else value)
    try:
        _evaluate(written)
    except (ValueError, TypeError, SyntaxError):
        raise InputError(
            f"{written} cannot be stored in run.json. Pass numbers, text, or lists and dicts of them."
        ) from None
    return written


FRACTION = number(0, 1)
BELOW_ONE = number(0, 1, below=True)
POSITIVE = number(0, 1e9, above=True)
NOT_NEGATIVE = number(0, 1e9)
