"""Importing what a user names as module:Name or file.py:Name."""

import contextlib
import functools
import importlib
import importlib.util
import sys
import threading
import traceback
import zlib
from pathlib import Path
from types import ModuleType
from typing import Any

from worker.common.directories import working_in
from worker.common.errors import InputError
from worker.common.files import real_path, user_path
from worker.common.pinned import OUR_PACKAGES, is_file, is_local, read_source
from worker.common.script_definitions import importable_part

_importing = threading.local()
_searched: set[Path] = set()
_NO_PART_OF_A_RUN = ("__main__", "__mp_main__", *OUR_PACKAGES)
"""The command or script that asks, and launch itself, may lie in a user's folder too."""
_ONE_AT_A_TIME = threading.RLock()
"""Another thread must not find a file's module half run."""


def import_module(name: str, directory: str) -> ModuleType:
    """Looks among the installed packages, then in the run's `directory`, then in the current one."""
    folders = [directory]
    with contextlib.suppress(FileNotFoundError):  # The current folder may be gone.
        folders.append(str(Path.cwd()))
    sys.path += [folder for folder in dict.fromkeys(folders) if folder not in sys.path]
    _searched.update(map(Path, folders))
    outer, _importing.name = module_being_imported(), name
    try:
        with _ONE_AT_A_TIME, working_in(directory):
            return _import(name, folders)
    except InputError:
        raise
    except (Exception, SystemExit) as error:  # Other people's code may raise anything.
        raise InputError(f"cannot import {name!r} from {directory}: {_cause(error)}") from None
    finally:
        _importing.name = outer


def module_being_imported() -> str | None:
    return getattr(_importing, "name", None)


def import_object(path: str, directory: str) -> Any:
    module_name, colon, name = path.rpartition(":")
    if not colon:
        raise InputError(f"expected module:Name, but got {path!r}")
    module = import_module(module_name, directory)
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise InputError(f"{describe_module(module_name, module)} has no {name!r}") from None


def describe_module(name: str, module: ModuleType) -> str:
    """With its file, since an installed module hides a user's of the same name."""
    file = getattr(module, "__file__", None)
    return f"the module {name} ({file})" if file else f"the module {name}"


def import_root(file: Path) -> Path:
    """The folder that must be on the import path for this file's own imports to work."""
    return next(folder for folder in file.parents if not is_file(folder / "__init__.py"))


def _import(name: str, folders: list[str]) -> ModuleType:
    is_path = name.endswith(".py") or "/" in name
    if is_path or name in OUR_PACKAGES:
        for folder in folders:
            if is_file(file := real_path(Path(folder, user_path(name if is_path else f"{name}.py")))):
                return _import_file(file)
    if is_path:
        raise FileNotFoundError("there is no such file")
    return _import_by_name(name, Path(folders[0]))


def _import_by_name(name: str, directory: Path) -> ModuleType:
    module = importlib.import_module(name)
    _check_is_own(sys.modules.get(name.partition(".")[0], module), directory)
    return module


def _check_is_own(module: ModuleType, directory: Path) -> None:
    """A process has one module of each name, which may have come from another run's folder, or from the current one."""
    if not (file := getattr(module, "__file__", None)):
        return
    root = import_root(Path(file))
    if root not in _searched or root == directory or not (directory / Path(file).relative_to(root)).is_file():
        return
    modules = (each for name, each in list(sys.modules.items()) if name.partition(".")[0] not in _NO_PART_OF_A_RUN)
    files = (vars(each).get("__file__") for each in modules if isinstance(each, ModuleType))
    for used in (Path(each) for each in files if each and is_local(each) and Path(each).is_relative_to(root)):
        own = directory / used.relative_to(root)
        if own.is_file() and used.is_file() and own.read_bytes() != used.read_bytes():
            raise InputError(
                f"the run uses {own}, but this process has imported {used}, which differs. "
                f"Give this run a command or a Python session of its own, in {directory}."
            )


def _import_file(file: Path) -> ModuleType:
    """Under its usual name where that leads to it, so that it is not loaded twice."""
    root = import_root(file)
    if str(root) not in sys.path:
        sys.path.append(str(root))
    parts = file.relative_to(root).with_suffix("").parts
    source = read_source(file)
    name, code = ".".join(parts).removesuffix(".__init__"), importable_part(file, source)
    if len(parts) > 1 or (code is None and _origin(name) == file):
        return _import_by_name(name, root)
    alias = f"users_{zlib.crc32(bytes(file)):08x}"
    if alias not in sys.modules:
        module = sys.modules[alias] = ModuleType(alias)
        module.__file__ = str(file)
        try:
            exec(code or compile(source, file, "exec"), vars(module))
        except BaseException:
            del sys.modules[alias]
            raise
    return sys.modules[alias]


def _origin(name: str) -> Path | None:
    spec = importlib.util.find_spec(name) if name.isidentifier() and name != "__main__" else None
    return real_path(spec.origin) if spec and spec.origin else None


def _cause(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"
