"""The options of a user's algorithm: a dataclass, filled from --alg-arg."""

import contextlib
from collections.abc import Container, Iterable
from dataclasses import MISSING, Field, fields
from typing import Any, get_type_hints

from worker.common.errors import InputError, suggestion
from worker.config.parsers import as_literal, literal


def build_options(kind: type, assignments: Iterable[str], typed: Container[str] = ()) -> Any:
    """An unknown key is refused only if it was just `typed`, so that a run still opens when its class drops one."""
    arguments = _arguments(kind, assignments, typed)
    try:
        return kind(**arguments)
    except Exception as error:  # The class's own __post_init__ may raise anything.
        raise InputError(f"--alg-arg: {error if isinstance(error, ValueError) else repr(error)}") from None


def spelled_out(kind: type, assignments: Iterable[str]) -> tuple[str, ...]:
    """Every argument that can be written as text, so that a later change of a default leaves a stored run alone."""
    texts = []
    for key, value in _arguments(kind, assignments, ()).items():
        with contextlib.suppress(InputError):
            if _converted(key, text := as_literal(value), _hints(kind)[key], kind) == value:
                texts.append(f"{key}={text}")
    return tuple(texts)


def describe_options(kind: type) -> dict[str, str]:
    """The type and default of each."""
    hints = _hints(kind)
    return {
        each.name: _name(hints[each.name]) + ("" if each.default is MISSING else f" = {each.default!r}")
        for each in fields(kind)
        if each.init
    }


def _arguments(kind: type, assignments: Iterable[str], typed: Container[str]) -> dict[str, Any]:
    known, given = {each.name: each for each in fields(kind) if each.init}, {}
    for assignment in assignments:
        key, _, text = assignment.partition("=")
        if key in known:
            given[key] = _converted(key, text, _hints(kind)[key], kind)
        elif assignment in typed:
            raise InputError(f"--alg-arg: there is no option {key!r}.{suggestion(key, known)} {_known(kind)}")
    return {key: given[key] if key in given else _default(field, kind) for key, field in known.items()}


def _default(field: Field[Any], kind: type) -> Any:
    if field.default_factory is not MISSING:
        return field.default_factory()
    if field.default is MISSING:
        raise InputError(f"--alg-arg: {field.name} has no default, so it needs a value. {_known(kind)}")
    return field.default


def _hints(kind: type) -> dict[str, Any]:
    try:
        return get_type_hints(kind)
    except NameError as error:
        raise InputError(
            f"--alg: the types in {kind.__qualname__} must be defined or imported at the top of its module: {error}"
        ) from None


def _converted(key: str, text: str, hint: Any, kind: type) -> Any:
    import pydantic  # Slow to import, and most runs have no use for it.

    adapter = pydantic.TypeAdapter(list[hint], config={"arbitrary_types_allowed": True})
    value = literal(text)
    # The text itself serves where 3 is meant as "3", and a lone value where a list has one item.
    for candidate in (value, [value]) if isinstance(value, list | dict) else (value, text, [value]):
        with contextlib.suppress(pydantic.ValidationError):
            [result] = adapter.validate_python([candidate])
            if not (isinstance(candidate, bool) and not isinstance(result, bool)):  # pydantic takes True for 1.
                return result
    raise InputError(f"--alg-arg: {key} takes {_name(hint)}, but got {text}. {_known(kind)}")


def _known(kind: type) -> str:
    return f"The options are {', '.join(f'{key}: {text}' for key, text in describe_options(kind).items())}."


def _name(hint: Any) -> str:
    return hint.__name__ if type(hint) is type else str(hint).replace("typing.", "")
