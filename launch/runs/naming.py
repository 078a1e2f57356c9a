"""Naming a caller's class or function so that the run's processes find the same one."""

import dis
import inspect
import sys
import sysconfig
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from worker.algorithms.catalogue import ALGORITHMS
from worker.common.errors import InputError
from worker.common.files import real_path
from worker.common.imports import import_object
from worker.common.script_definitions import GUARD_ADVICE

_as_imported: dict[Any, dict[str, str]] = {}
"""The constants of each imported copy, from before our own checks could change them."""


def importable_name(value: Any) -> str:
    module, name = value.__module__, value.__qualname__
    if built_in := next((alg for alg, spec in ALGORITHMS.items() if spec.path == f"{module}:{name}"), None):
        return built_in
    file = getattr(sys.modules.get(module), "__file__", None)
    if "<" in name:
        raise InputError(f"the run's processes cannot import {name}. Define it at the top level of a .py file.")
    if not (file and Path(file).is_file()):
        raise InputError(
            f"the run's processes cannot import {name}, since it is in no file. Move it to a .py file and import it "
            "from there. In a notebook, begin its cell with %%writefile my_code.py"
        )
    path = f"{_module_or_path(module, real_path(file))}:{name}"
    try:
        copy = import_object(path, str(Path.cwd()))
    except InputError as error:
        advice = "" if GUARD_ADVICE in str(error) else f". {GUARD_ADVICE}"
        raise InputError(f"the run's processes cannot import {name}: {error}{advice}") from None
    if copy is not value:
        _check_alike(value, copy)
    return path


def _module_or_path(module: str, file: Path) -> str:
    """By path, unless the name works without the caller's own additions to the import path."""
    installed = [real_path(sysconfig.get_path(kind)) for kind in ("purelib", "platlib")]
    is_in_local_package = "." in module and Path.cwd().joinpath(*module.split(".")) == file.with_suffix("")
    if module != "__main__" and (is_in_local_package or any(map(file.is_relative_to, installed))):
        return module
    path = str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file)
    return path if file.suffix == ".py" or "/" in path else f"./{path}"


def _check_alike(own: Any, copy: Any) -> None:
    theirs = _as_imported.setdefault(copy, _constants(copy))
    for name, text in _constants(own).items():
        if theirs.get(name) != text:
            raise InputError(
                f"{own.__qualname__} uses {name}, which the script has set as it ran. The run's processes import it "
                f"afresh, and would find {theirs.get(name, 'nothing')[:80]}. Pass the value in env_arg or alg_arg."
            )


def _constants(root: Any) -> dict[str, str]:
    """The class attributes and globals that it can reach within its own module, as text that has no address."""
    module, found, parts = root.__module__, {}, [root]
    for part in parts:  # It grows meanwhile.
        for name, value in _references(part).items():
            value = getattr(value, "fget", getattr(value, "__func__", value))
            if inspect.isclass(value) or inspect.isroutine(value) or inspect.ismodule(value):
                found[name] = "code"
                if getattr(value, "__module__", None) == module and value not in parts:
                    parts.append(value)
            elif " at 0x" not in (text := repr(value)):
                found[name] = text.replace(module, "")
    return found


def _references(part: Any) -> dict[str, Any]:
    if inspect.isclass(part):
        attributes = {name: value for name, value in vars(part).items() if callable(value) or name[:2] != "__"}
        named = attributes | {base.__name__: base for base in part.__bases__}
        return {f"{part.__name__}.{name}": value for name, value in named.items()}
    function = inspect.unwrap(part)
    if not isinstance(function, FunctionType):
        return {}
    codes = [function.__code__]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    names = {each.argval for code in codes for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"}
    return {name: function.__globals__[name] for name in sorted(names & function.__globals__.keys() - {"__file__"})}
