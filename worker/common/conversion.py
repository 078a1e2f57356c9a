"""From a value as a user wrote it to the type that was declared for it. pydantic checks it, and is imported late."""

import functools
import os
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from annotated_types import GroupedMetadata, Interval, Len, Predicate

from worker.common.errors import InputError

T = TypeVar("T")

_ENDS = {"ge": "of at least", "gt": "above", "le": "of at most", "lt": "below"}


def between(low: float, high: float = 10**15) -> Interval:
    return Interval(ge=low, le=high)


Count = Annotated[int, between(0)]
PositiveCount = Annotated[int, between(1)]
Fraction = Annotated[float, between(0, 1)]
BelowOne = Annotated[float, Interval(ge=0, lt=1)]
Positive = Annotated[float, Interval(gt=0, le=1e9)]
NotNegative = Annotated[float, between(0, 1e9)]
Text = Annotated[str, Predicate(lambda text: bool(text.strip()) and "\0" not in text)]


def convert(hint: Any, value: Any) -> Any:
    """Text may hold a count as 1e6, a choice in any letter case, and a list as items parted by commas."""
    try:
        return validated(hint, _prepared(hint, value), allow_inf_nan=False)
    except ValueError:
        raise InputError(f"expected {describe(hint)}, but got {value!r}") from None


def checked(name: str, hint: Any, value: Any) -> Any:
    return parse_as(name, functools.partial(convert, hint), value)


def parse_as(name: str, parse: Callable[[Any], T], value: Any) -> T:
    """An error begins with the `name` under which the user gave the value."""
    try:
        return parse(value)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def validated(hint: Any, value: Any, allow_inf_nan: bool = True) -> Any:
    """Raises `ValueError`."""
    return _adapter(hint, allow_inf_nan).validate_python([value])[0]


def describe(hint: Any) -> str:
    kind, limits = unwrapped(hint)
    if get_origin(kind) is Literal:
        return f"one of {', '.join(get_args(kind))}"
    if get_origin(kind) is tuple:
        items = get_args(kind)
        lengths = [f"{each.min_length} to {each.max_length} " for each in limits if isinstance(each, Len)]
        length = "".join(lengths) if ... in items else f"{len(items)} "
        return f"{length}values parted by commas, each {describe(items[0])}"
    names = {int: "a whole number", float: "a number", bool: "1, true, yes, 0, false or no", str: "some text"}
    return names[kind] + _range(limits)


def unwrapped(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    """The type without a `| None`, and its annotations."""
    if get_origin(hint) in (Union, UnionType):
        [hint] = [each for each in get_args(hint) if each is not NoneType]
    return (hint.__origin__, hint.__metadata__) if get_origin(hint) is Annotated else (hint, ())


def _range(limits: tuple[Any, ...]) -> str:
    single = [part for each in limits for part in (each if isinstance(each, GroupedMetadata) else [each])]
    ends = {name: getattr(each, name) for name in _ENDS for each in single if hasattr(each, name)}
    if len(ends) != 2:
        return " and".join(f" {_ENDS[name]} {end:,.16g}" for name, end in ends.items())
    low, high = ends.values()
    excluded = "".join(f", other than {ends[name]:g}" for name in ("gt", "lt") if name in ends)
    return f" from {low:,.16g} to {high:,.16g}{excluded}"


def _prepared(hint: Any, value: Any) -> Any:
    kind, _ = unwrapped(hint)
    if value is None:
        return None
    if get_origin(kind) is tuple:
        if not isinstance(value, list | tuple):
            value = [part.strip() for part in str(value).split(",")] if str(value).strip() else []
        return [_prepared(get_args(kind)[0], item) for item in value]
    if get_origin(kind) is Literal:
        return {name.lower(): name for name in get_args(kind)}.get(str(value).strip().lower(), value)
    if kind is str:
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    return str(value).strip() if kind is bool else float(str(value))  # As text, True is no number.


@functools.cache
def _adapter(hint: Any, allow_inf_nan: bool) -> Any:
    import pydantic  # It is slow to import, and `status` has no use for it.

    # Within a list, since a dataclass by itself takes no config.
    return pydantic.TypeAdapter(list[hint], config={"arbitrary_types_allowed": True, "allow_inf_nan": allow_inf_nan})
