"""Every flag of a run, the general ones and those of the built-in algorithms, from text and back to text."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from worker.algorithms.catalogue import ALGORITHMS, ALL_SPECS
from worker.common.conversion import parse_as
from worker.common.errors import InputError, suggestion
from worker.common.flags import Flag, flags_of, long_flag
from worker.common.literals import assignments, by_key
from worker.settings import Settings

_GROUPS = ("Run", "Ending", "Environment", "Network", "Learning", "Optimiser", "Evaluation")


def _algorithm(value: Any) -> str:
    word = str(value).strip()
    if found := word if ":" in word else {name.lower(): name for name in ALGORITHMS}.get(word.lower()):
        return found
    raise InputError(f"expected one of {', '.join(ALGORITHMS)}, module:Name, but got {value!r}")


def _in_order(item: tuple[str, Flag]) -> int:
    return _GROUPS.index(item[1].group) if item[1].group in _GROUPS else len(_GROUPS)


GENERAL_FLAGS = dict(sorted(flags_of(Settings).items(), key=_in_order))
GENERAL_FLAGS["alg"] = replace(
    GENERAL_FLAGS["alg"], read=_algorithm, help=f"{', '.join(ALGORITHMS)}, or your own as module:Name."
)
FLAGS = GENERAL_FLAGS | {name: flag for spec in ALL_SPECS.values() for name, flag in flags_of(spec.options).items()}
"""A name means the same in every algorithm that has it."""
KEYED = tuple(name for name, flag in FLAGS.items() if flag.read is assignments)
"""The settings whose values are KEY=VALUE."""
_SPELLINGS = {name: name for name in FLAGS} | {flag.short[1:]: name for name, flag in FLAGS.items() if flag.short}


def setting_spelled(spelling: str) -> str | None:
    """The setting that a flag's long or short name stands for, in any letter case and with or without its dashes."""
    return _SPELLINGS.get(spelling.strip().lstrip("-").lower().replace("-", "_"))


def parse_value(name: str, value: Any, typed_as: str | None = None) -> Any:
    """A user's value for a setting, checked and converted."""
    if name not in FLAGS:
        raise InputError(f"there is no setting {name!r}.{suggestion(setting_spelled(name) or name, FLAGS)}")
    return parse_as(typed_as or long_flag(name), FLAGS[name].parse, value)


def parse_values(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: parse_value(name, value) for name, value in values.items()}


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. Each key of a `KEYED` setting counts as a value of its own."""
    merged = {name: value for layer in layers for name, value in layer.items()}
    return merged | {name: by_key(*(layer.get(name, ()) for layer in layers)) for name in merged.keys() & KEYED}


def scoring_values(settings: Settings) -> dict[str, Any]:
    """Evaluations can be compared only if these are equal."""
    return {name: value for name, value in settings.values.items() if name in FLAGS and FLAGS[name].affects_score}


def show_value(value: Any) -> str:
    """A setting as a user would type it."""
    if isinstance(value, tuple):
        return ",".join(map(show_value, value))
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def as_arguments(values: Mapping[str, Any]) -> list[str]:
    """The flags that set these values."""
    arguments = []
    for name, value in values.items():
        if isinstance(value, bool):
            arguments.append(long_flag(name if value else f"no_{name}"))
        elif value is not None:
            for item in value if FLAGS[name].repeated else [value]:
                arguments += [FLAGS[name].short or long_flag(name), show_value(item)]
    return arguments
