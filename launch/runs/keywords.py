"""From a Python caller's keywords to the values that flags would give."""

import inspect
import sys
import sysconfig
from pathlib import Path
from typing import Any

import gymnasium as gym

from worker.common.errors import InputError
from worker.common.files import real_path
from worker.common.imports import import_object, module_being_imported
from worker.common.script_definitions import GUARD_ADVICE
from worker.config.catalogue import ALGORITHMS
from worker.config.flags import long_flag
from worker.config.settings import Settings, parse_value
from worker.envs.families import family_of
from worker.envs.family import Family

_NAMING_CODE = ("env_id", "wrapper", "model", "alg")


def typed_values(keywords: dict[str, Any]) -> dict[str, Any]:
    if module := module_being_imported():
        raise InputError(f"{module} starts a run as it is imported, and the run's processes import it. {GUARD_ADVICE}")
    return {name: typed_value(name, value) for name, value in _without_recorded(keywords).items()}


def typed_value(name: str, value: Any) -> Any:
    if name in _NAMING_CODE:
        try:
            value = list(map(_as_name, value)) if isinstance(value, list | tuple) else _as_name(value)
            if name == "env_id" and isinstance(value, str):
                _check_registered_everywhere(value)
        except InputError as error:
            raise InputError(f"{long_flag(name)}: {error}") from None
    return parse_value(name, value)


def _without_recorded(keywords: dict[str, Any]) -> dict[str, Any]:
    """A whole `settings` of run.json also holds what a launch works out itself."""
    rest = dict(keywords)
    if real_path(directory := rest.pop("directory", ".")) != Path.cwd():
        raise InputError(f"directory: a run starts in the current folder, so change to {directory} first")
    if "collect" in rest:
        recorded = rest.pop("collect")
        if not recorded:
            rest.pop("config", None)
        elif recorded != family_of(Settings(config=rest.get("config", Settings.config))).recorded().collect:
            raise InputError("collect: that is not what the file of --config holds. Change the file.")
    return rest


def _as_name(value: Any) -> Any:
    """A class or a function, as the name under which another process finds it."""
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        return value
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
        import_object(path, str(Path.cwd()))
    except InputError as error:
        advice = "" if GUARD_ADVICE in str(error) else f". {GUARD_ADVICE}"
        raise InputError(f"the run's processes cannot import {name}: {error}{advice}") from None
    return path


def _module_or_path(module: str, file: Path) -> str:
    """By path, unless the name works without the caller's own additions to the import path."""
    installed = [real_path(sysconfig.get_path(kind)) for kind in ("purelib", "platlib")]
    is_in_local_package = "." in module and Path.cwd().joinpath(*module.split(".")) == file.with_suffix("")
    if module != "__main__" and (is_in_local_package or any(map(file.is_relative_to, installed))):
        return module
    path = str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file)
    return path if file.suffix == ".py" or "/" in path else f"./{path}"


def _check_registered_everywhere(env_id: str) -> None:
    if env_id in gym.registry and type(family_of(Settings(env_id=env_id))) is Family:
        maker = gym.registry[env_id].entry_point or gym.registry[env_id].vector_entry_point
        if not (maker if isinstance(maker, str) else maker.__module__).startswith("gymnasium."):
            raise InputError(
                f"{env_id} is registered only in this process. Pass its class, or name the module "
                f"that registers it, as in my_module:{env_id}."
            )
