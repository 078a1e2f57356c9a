"""The options of a user's algorithm: a dataclass, filled from --alg-arg."""

import contextlib
from collections.abc import Container, Iterable
from dataclasses import MISSING, fields
from typing import Any, get_type_hints

from worker.common.errors import InputError, suggestion
from worker.config.parsers import as_literal, literal


def build_options(kind: type, assignments: Iterable[str], typed: Container[str] = ()) -> Any:
    """An unknown key is refused only if it was just `typed`, so that a run still opens when its class drops one."""
    hints, values = get_type_hints(kind), {}
    known = {each.name: each for each in fields(kind) if each.init}
    for assignment in assignments:
        key, _, text = assignment.partition("=")
        if key in known:
            values[key] = _converted(key, text, hints[key], kind)
        elif assignment in typed:
            raise InputError(f"--alg-arg: there is no option {key!r}.{suggestion(key, known)} {_known(kind)}")
    for key, field in known.items():
        if key not in values and field.default is MISSING and field.default_factory is MISSING:
            raise InputError(f"--alg-arg: {key} has no default, so it needs a value. {_known(kind)}")
    try:
        return kind(**values)
    except (ValueError, AssertionError) as error:  # From the class's own __post_init__.
        raise InputError(f"--alg-arg: {error}") from None


def spelled_out(options: Any) -> tuple[str, ...]:
    """Every value that can be written as text, so that a later change of a default leaves a stored run alone."""
    texts, kind = [], type(options)
    for key in (each.name for each in fields(options) if each.init):
        with contextlib.suppress(InputError):
            text = as_literal(value := getattr(options, key))
            if _converted(key, text, get_type_hints(kind)[key], kind) == value:
                texts.append(f"{key}={text}")
    return tuple(texts)


def describe_options(kind: type) -> dict[str, str]:
    """The type and default of each."""
    hints = get_type_hints(kind)
    return {
        each.name: _name(hints[each.name]) + ("" if each.default is MISSING else f" = {each.default!r}")
        for each in fields(kind)
        if each.init
    }


def _converted(key: str, text: str, hint: Any, kind: type) -> Any:
    import pydantic  # Slow to import, and most runs have no use for it.

    adapter = pydantic.TypeAdapter(list[hint], config={"arbitrary_types_allowed": True})
    value = literal(text)
    # The text itself serves where 3 is meant as "3", and a lone value where a list has one item.
    for candidate in (value, text, [value]):
        with contextlib.suppress(pydantic.ValidationError):
            [result] = adapter.validate_python([candidate])
            if not (isinstance(candidate, bool) and not isinstance(result, bool)):  # pydantic takes True for 1.
                return result
    raise InputError(f"--alg-arg: {key} takes {_name(hint)}, but got {text}. {_known(kind)}")


def _known(kind: type) -> str:
    return f"The options are {', '.join(f'{key}: {text}' for key, text in describe_options(kind).items())}."


def _name(hint: Any) -> str:
    return hint.__name__ if type(hint) is type else str(hint).replace("typing.", "")
