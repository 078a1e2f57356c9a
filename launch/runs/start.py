"""Starting a new run."""

from contextlib import nullcontext
from typing import Any

from launch.backends.modes import backend_for
from launch.runs import claim, default_folder, startup
from launch.runs.checks import flag_warnings
from launch.runs.configure import Configured
from launch.runs.demo_checks import check_demos
from launch.runs.env_check import checked_configuration
from launch.runs.following import Launch
from launch.runs.listener import Listener
from launch.runs.readiness import planned, ready_to_start
from launch.runs.resume import resume
from launch.runs.trust import check_init_from, remember
from launch.state.status import read_status
from launch.supervision.shutdown import remove_remains
from worker.common.errors import InputError
from worker.common.files import real_path, user_path
from worker.run.folder import RunFolder
from worker.run.manifest import Manifest
from worker.settings import Settings


def train(
    given: dict[str, Any],
    listener: Listener,
    overwrite: bool = False,
    waits_in_queue: bool = False,
    trust: bool = False,
) -> Launch:
    """Returns once the run trains, waits in a queue, or has ended."""
    settings = _configured(given, listener, trust).settings
    named = given.get("log") or default_folder.of_requeued_job(settings, given)
    with nullcontext(named) if named else default_folder.reserved(_default_name(settings)) as path:
        return _train_in(RunFolder(path), settings, given, listener, overwrite, waits_in_queue)


def _train_in(
    folder: RunFolder,
    settings: Settings,
    given: dict[str, Any],
    listener: Listener,
    overwrite: bool,
    waits_in_queue: bool,
) -> Launch:
    launch = Launch(folder, listener)
    if backend_for(settings).is_requeued(folder):
        if (status := read_status(folder)).state == "finished":  # The job's script goes on to its next command.
            launch.outcome = status
            return launch
        listener.warn("This job was requeued, so its run is resumed.")
        return resume(folder, {}, listener)
    claim.settle_abandoned_overwrite(folder)
    claim.check_usable(folder)
    _check_network(settings, folder, listener)
    _check_demos(settings, folder, listener)
    settings = ready_to_start(settings, folder, given, listener)
    if folder.run_json.exists() and not overwrite:
        listener.confirm_overwrite(folder.path, "a run")
        overwrite = True
    with launch.replacement.attended():
        with claim.exclusively(folder):
            claim.check_usable(folder)
            if folder.run_json.exists() and not overwrite:
                raise InputError(f"another launch has just used {folder.path}")
            run = startup.checked_run(folder, settings)
            listener.before_start(backend_for(settings))
            remember(settings)
            if folder.run_json.exists():
                remove_remains(folder)
                launch.replacement.begin()
            with launch.stopped_on_error():
                launch.monitor = startup.begin(folder, run, given, is_new=True)
        launch.until_training(waits_in_queue)
    return launch


def dry_run(
    given: dict[str, Any], listener: Listener, trust: bool = False
) -> tuple[Manifest, RunFolder, dict[str, str]]:
    """Also where the values came from."""
    settings, sources = _configured(given, listener, trust)
    folder = RunFolder(given.get("log") or default_folder.next_free(_default_name(settings)))
    is_yet_to_come = settings.init_from and not user_path(settings.init_from).exists()
    _check_network(settings.changed(init_from=None) if is_yet_to_come else settings, folder, listener)
    if not settings.demos or user_path(settings.demos).exists():
        _check_demos(settings, folder, listener)
    return planned(settings, given, listener), folder, sources


def _default_name(settings: Settings) -> str:
    return default_folder.folder_name(settings.env_id, settings.alg)


def _configured(given: dict[str, Any], listener: Listener, trust: bool) -> Configured:
    check_init_from(given, trust)
    configured = checked_configuration(given, listener)
    for warning in flag_warnings(configured.settings, given):
        listener.warn(warning)
    return configured


def _check_demos(settings: Settings, folder: RunFolder, listener: Listener) -> None:
    if settings.demos and real_path(settings.demos).is_relative_to(folder.path):
        raise InputError(f"--demos: the new run would overwrite {settings.demos}. Choose another folder with -l.")
    check_demos(settings)
    if settings.demos and not (settings.offline or settings.max_step or settings.max_time):
        listener.warn("Warning: --max-step 0 means no limit. To learn without taking steps, use --offline.")


def _check_network(settings: Settings, folder: RunFolder, listener: Listener) -> None:
    if settings.init_from and RunFolder(settings.init_from).path.is_relative_to(folder.path):
        raise InputError(
            f"--init-from: the new run would overwrite {settings.init_from}. Choose another folder with -l."
        )
    if settings.init_from or settings.init_encoder or ":" in settings.model + settings.alg:
        from launch.runs.network_checks import check_network  # Imports torch, which takes seconds.

        if warning := check_network(settings):
            listener.warn(warning)
