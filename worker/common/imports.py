"""Importing what a user names as module:Name."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from worker.common.errors import InputError

OUR_PACKAGES = ("launch", "worker", "ps")


def import_module(name: str, directory: str) -> ModuleType:
    """Looks among the installed packages, then in the run's `directory`, then in the current one."""
    if "/" in name or name.endswith(".py"):
        raise InputError(f"{name!r} is a path. Name the module, {Path(name).stem}, and launch from its folder.")
    folders = [directory, ""]  # The empty path is the current folder, even if that is gone.
    sys.path += [folder for folder in folders if folder not in sys.path]
    if name in OUR_PACKAGES:
        for folder in folders:
            if (file := Path(folder, f"{name}.py")).is_file():
                return _import_file(f"users_{name}", file)
    try:
        return importlib.import_module(name)
    except (ModuleNotFoundError, ValueError, TypeError) as error:
        raise InputError(f"cannot import {name!r} from {directory}: {error}") from None


def import_object(path: str, directory: str) -> Any:
    module_name, colon, name = path.partition(":")
    if not colon:
        raise InputError(f"expected module:Name, but got {path!r}")
    module = import_module(module_name, directory)
    if not hasattr(module, name):
        raise InputError(f"{describe_module(module_name, module)} has no {name!r}")
    return getattr(module, name)


def describe_module(name: str, module: ModuleType) -> str:
    """With its file, since an installed module hides a user's of the same name."""
    file = getattr(module, "__file__", None)
    return f"the module {name} ({file})" if file else f"the module {name}"


def _import_file(alias: str, file: Path) -> ModuleType:
    if alias not in sys.modules:
        spec = importlib.util.spec_from_file_location(alias, file)
        assert spec and spec.loader
        sys.modules[alias] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[alias])
    return sys.modules[alias]
