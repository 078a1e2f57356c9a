"""From what a user gave to checked settings: defaults < preset < typed flags."""

from pathlib import Path
from typing import Any

from launch.backends.modes import BACKENDS, backend_for
from launch.runs.checks import check_family_flags, check_settings, open_environment
from launch.runs.listener import Listener
from worker.common.errors import InputError
from worker.config.catalogue import ALGORITHMS, spec_of
from worker.config.flags import long_flag
from worker.config.settings import FLAGS, Settings, layered, parse_values, show_value
from worker.config.user_options import build_options, spelled_out
from worker.envs.families import family_of
from worker.envs.task import Task

_NETWORK = ["model", "f_num", "f_size", "f_stride", "f_pad", "h_dim", "dim", "lstm_dim", "activation"]
_NETWORK += ["normalize", "normalize_by_plane", "normalize_rewards", "separate_critic"]
_NETWORK += ["core", "core_layers", "flat_dim", "option_heads"]


def new_settings(given: dict[str, Any], task: Task | None = None) -> Settings:
    """Without the `task`, it makes an environment to learn of it."""
    given = parse_values(given)
    settings = Settings(**given, directory=str(Path.cwd()))
    check_family_flags(settings, given)
    settings = family_of(settings).recorded()
    task = task or open_environment(settings)
    if "alg" not in given:
        settings = settings.changed(alg=family_of(settings).default_algorithm)
    task = task.seen_by(spec_of(settings.alg))
    defaults = spec_of(settings.alg).defaults | family_of(settings).defaults(task, given) | _inherited_network(settings)
    settings = settings.changed(**{name: value for name, value in defaults.items() if name not in given})
    return _checked(settings, task, given)


def resumed_settings(old: Settings, given: dict[str, Any]) -> Settings:
    given = parse_values(given)
    for name, value in given.items():
        if FLAGS[name].fixed and value != getattr(old, name):
            raise InputError(
                f"{long_flag(name)} cannot change on a resume: the run was trained with "
                f"{show_value(getattr(old, name)) or 'none'}. "
                "Start a new run, with --init-from if the network is the same."
            )
    settings = old.changed(**layered({"alg_arg": old.alg_arg, "eval_env_arg": old.eval_env_arg}, given))
    return _checked(settings, open_environment(settings), given)


def with_available_mode(settings: Settings, given: dict[str, Any], listener: Listener) -> Settings:
    backend = backend_for(settings)
    if backend.is_installed():
        return settings
    if "mode" in given or not backend.fallback:
        raise InputError(f"--mode: {settings.mode} is not installed. Install it, or use -m {backend.fallback}.")
    listener.warn(f"{settings.mode} is not installed, so this run uses {backend.fallback}.")
    return settings.changed(mode=backend.fallback)


def _inherited_network(settings: Settings) -> dict[str, Any]:
    """Weights from --init-from need the network that they were trained in, whatever today's defaults are."""
    if not settings.init_from:
        return {}
    from worker.run.checkpoints import load_best  # Imports torch, which takes seconds.

    try:
        source = load_best(settings.init_from)[0].settings
    except InputError:  # A real launch refuses it later. For a dry run, the file may be yet to come.
        return {}
    return {name: getattr(source, name) for name in _NETWORK} if source.alg == settings.alg else {}


def _checked(settings: Settings, task: Task, given: dict[str, Any]) -> Settings:
    """A resume may change back ends. What only the earlier one used is then left unread."""
    backend = backend_for(settings)
    for mode, other in BACKENDS.items():
        for name in other.flags:
            if given.get(name) and name not in backend.flags:
                raise InputError(f"{long_flag(name)} is for -m {mode}")
    settings = _with_options_recorded(backend.placed(given), given.get("alg_arg", ()))
    check_settings(settings, task)
    return settings


def _with_options_recorded(settings: Settings, typed: tuple[str, ...]) -> Settings:
    if settings.alg in ALGORITHMS:
        if typed:
            own = ", ".join(map(long_flag, spec_of(settings.alg).option_names))
            raise InputError(f"--alg-arg is for your own algorithm. The options of {settings.alg} are flags: {own}.")
        return settings
    from worker.algorithms.base import algorithm_class, options_class  # The user's module needs torch anyway.

    if (kind := options_class(settings)) is None:
        if isinstance(getattr(algorithm_class(settings), "Options", None), type):
            raise InputError(f"--alg: the class Options in {settings.alg} needs @dataclass")
        if typed:
            raise InputError(f"--alg-arg: {settings.alg} has no options. Give it a nested dataclass named Options.")
        return settings
    build_options(kind, settings.alg_arg, typed)
    return settings.changed(**layered({"alg_arg": settings.alg_arg}, {"alg_arg": spelled_out(kind, settings.alg_arg)}))
