"""Starting and resuming a sweep."""

import contextlib
import shlex
import uuid
from dataclasses import dataclass, replace
from typing import Any

import psutil

from launch.backends.base import Backend, NameTaken
from launch.backends.modes import backend_for
from launch.backends.plan import ProcessSpec, pinned_python
from launch.backends.signalling import adopt, is_alive, wait_until
from launch.runs import default_folder
from launch.runs.claim import exclusively
from launch.runs.configure import new_settings, with_available_mode
from launch.runs.listener import Listener
from launch.runs.pinning import pin_launch
from launch.runs.startup import close_if_secret
from launch.sweeps import checks, claim
from launch.sweeps.axes import PRESET
from launch.sweeps.definition import SweepDefinition
from launch.sweeps.flags import PLACE, Limits, Search
from launch.sweeps.folder import SweepFolder
from launch.sweeps.following import SweepLaunch, Watcher
from launch.sweeps.status import Observer
from launch.sweeps.study import Study
from launch.sweeps.trust import remember, trusted_definition
from worker.common.errors import InputError, RunFailed
from worker.common.files import last_lines
from worker.common.flags import long_flag
from worker.run.folder import RunFolder
from worker.run.state import Ending
from worker.settings import Settings


@dataclass(frozen=True)
class SweepPlan:
    """A checked sweep, of which nothing has started."""

    folder: SweepFolder
    sweep: SweepDefinition
    is_resume: bool
    overwrite: bool = False
    default_name: str | None = None
    """Without -l, the folder is only a forecast: another launch may take it before this one starts."""


def plan_sweep(
    preset: str | None,
    typed: dict[str, Any],
    search: Search,
    limits: Limits,
    listener: Listener,
    overwrite: bool,
    trust: bool = False,
) -> SweepPlan:
    sweep = checks.new_sweep(preset, typed, search, limits, listener, trust)
    if not (named := (sweep.presets.get(preset or "", {}) | typed).get("log")):
        name = _default_name(sweep)
        return SweepPlan(SweepFolder(default_folder.next_free(name)), sweep, is_resume=False, default_name=name)
    folder = SweepFolder(named)
    claim.settle_abandoned_overwrite(folder)
    if is_resume := not overwrite and _is_unfinished(folder, sweep):
        trusted_definition(folder, trust)
        listener.warn(f"{folder.path} holds this very sweep, so it is resumed.")
    return SweepPlan(folder, sweep, is_resume, overwrite)


def plan_resume(folder: SweepFolder, typed: dict[str, Any], listener: Listener, trust: bool = False) -> SweepPlan:
    if refused := [name for name in typed if name not in PLACE]:
        raise InputError(
            f"{long_flag(refused[0])} cannot change when a sweep is resumed. Only -m, --session and --gpu can."
        )
    checks.check_placement(typed)
    observer, stored = Observer(folder), trusted_definition(folder, trust)
    sweep = replace(stored, place=stored.place | typed)
    if _has_work_left(observer):
        sweep = checks.resumed_sweep(sweep, folder.path, observer.status().counts["waiting"] > 0, listener)
    return SweepPlan(folder, sweep, is_resume=True)


def start(plan: SweepPlan, listener: Listener, on_status: Watcher = lambda _: None) -> SweepLaunch:
    """Returns once a trial trains, or the sweep has ended."""
    if plan.default_name:
        with default_folder.reserved(plan.default_name) as path:
            return start(replace(plan, folder=SweepFolder(path), default_name=None), listener, on_status)
    folder, sweep, check_folder = plan.folder, plan.sweep, _check_resumable if plan.is_resume else claim.check_usable
    check_folder(folder)
    checks.check_gpus(sweep)
    if not plan.is_resume:
        checks.check_networks(sweep, folder.path)
    backend = backend_for(
        with_available_mode(Settings(**sweep.place, directory=sweep.directory), sweep.place, listener)
    )
    backend.with_free_names(sweep.place)  # Refuses a typed name that is taken, while nothing has changed yet.
    replaces = folder.exists() and not plan.is_resume
    if replaces and not plan.overwrite:
        listener.confirm_overwrite(folder.path, "a sweep with its trials")
    launch = SweepLaunch(folder, listener)
    with launch.replacement.attended():
        with exclusively(RunFolder(folder.path)):
            check_folder(folder)
            listener.before_start(backend)
            remember(sweep)
            if folder.exists() and not plan.is_resume:
                if not (replaces or plan.overwrite):
                    raise InputError(f"another sweep has just used {folder.path}")
                launch.replacement.begin()
            with launch.stopped_on_error():
                _prepare(folder, sweep)
                launch.watch_command = _start_scheduler(folder, sweep, backend).watch_command()
        launch.until_training(on_status)
    return launch


def _default_name(sweep: SweepDefinition) -> str:
    """Without a task or an algorithm that the sweep varies."""
    first = new_settings(sweep.given_for({axis.name: axis.landmarks[0] for axis in sweep.axes}))
    swept = {axis.setting for axis in sweep.axes}
    parts = [getattr(first, name) for name in ("env_id", "alg") if not swept & {name, PRESET}]
    return default_folder.folder_name(*parts, "sweep")


def _is_unfinished(folder: SweepFolder, sweep: SweepDefinition) -> bool:
    """Whether the folder holds the same trials, and has work left. Limits and place may differ."""
    with contextlib.suppress(InputError):
        old = Observer(folder)
        unimportant = {name: getattr(sweep, name) for name in ("limits", "place", "replay_bytes", "processes")}
        if all("alg" in sweep.given_for(trial.values) for trial in old.study.trials()):
            unimportant["vpn_tasks"] = ()
        return replace(old.definition, **unimportant) == sweep and _has_work_left(old)
    return False


def _has_work_left(observer: Observer) -> bool:
    settled = sum(trial.is_settled for trial in observer.study.trials())
    return settled < observer.definition.total or observer.folder.ending() is None


def _check_resumable(folder: SweepFolder) -> None:
    if folder.scheduler_lock.holder() is not None:
        raise InputError(f"{folder.path} is already running")
    if not _has_work_left(Observer(folder)):
        raise InputError(f"every trial has ended. See: launch status {shlex.quote(str(folder.path))}")


def _prepare(folder: SweepFolder, sweep: SweepDefinition) -> None:
    try:
        for flags in (sweep.typed, *sweep.presets.values()):
            close_if_secret(folder.path, flags)
        sweep.write(folder)
        pin_launch(folder.code)
        Study.prepare(folder)
        folder.clear_ending()
        folder.queue.write(None)
        folder.rollback.path.unlink(missing_ok=True)
        folder.log.touch()
    except OSError as error:
        raise InputError(f"--log: cannot write to {folder.path}: {error.strerror}") from None


def _start_scheduler(folder: SweepFolder, sweep: SweepDefinition, wanted: Backend) -> Backend:
    """Where a run's monitor would go, and under that name, so that it gets a window to draw in."""
    backend = backend_for(wanted.with_free_names(sweep.place), uuid.uuid4().hex)
    argv = (*pinned_python(folder.code), "-m", "launch.sweeps.process", str(folder.path))
    spec = ProcessSpec("monitor", argv, {}, folder.log)
    try:
        scheduler = adopt(backend.start(backend.adapted(spec)))
    except NameTaken:
        return _start_scheduler(folder, sweep, wanted)
    except (OSError, psutil.NoSuchProcess) as error:
        raise RunFailed(f"The scheduler could not be started: {error}") from None
    if not wait_until(lambda: folder.scheduler_lock.holder() or not is_alive(scheduler), 120):
        scheduler.kill()
    if not folder.scheduler_lock.holder():
        folder.end(Ending("failed", f"The scheduler did not start:\n{last_lines(folder.log, 20)}"))
    return backend
