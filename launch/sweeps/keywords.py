"""From a Python caller's grid= and range= to the texts that --grid and --range take."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from launch.runs.keywords import typed_value
from launch.sweeps.axes import PRESET, read_axes, takes_list
from worker.common.errors import InputError
from worker.common.literals import as_literal
from worker.config.flags import KEYED, setting_spelled, show_value


def grid_texts(grid: Any) -> Any:
    return [_grid_text(name, values) for name, values in _axes("grid", grid)] if isinstance(grid, Mapping) else grid


def range_texts(ranges: Any) -> Any:
    if not isinstance(ranges, Mapping):
        return ranges
    return [f"{name}={':'.join(map(str, ends))}" for name, ends in _axes("range", ranges)]


def _axes(keyword: str, axes: Mapping[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    for key, values in axes.items():
        name = str(key)
        if isinstance(values, Mapping) and setting_spelled(name) in KEYED:
            yield from _axes(keyword, {f"{name}.{inner}": each for inner, each in values.items()})
        elif isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise InputError(f"--{keyword} {name}: expected a list, but got {values!r}")
        else:
            yield name, list(values)


def _grid_text(name: str, values: list[Any]) -> str:
    setting = setting_spelled(name)
    if name == PRESET or setting is None or setting in KEYED:
        text = ",".join(map(as_literal if "." in name else str, values))
    elif takes_list(setting):
        text = "/".join(f"[{show_value(typed_value(setting, value))}]" for value in values)
    else:
        text = ",".join(show_value(typed_value(setting, value)) for value in values)
    if len(read_axes((f"{name}={text}",), ())[0].choices) != len(values):
        raise InputError(f"--grid {name}: a value that holds a comma cannot be swept")
    return f"{name}={text}"
