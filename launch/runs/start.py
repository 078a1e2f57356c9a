"""Starting a new run."""

from typing import Any

from launch.backends.modes import backend_for
from launch.runs import claim, startup
from launch.runs.checks import flag_warnings
from launch.runs.env_check import checked_settings
from launch.runs.following import Launch
from launch.runs.listener import Listener
from launch.runs.readiness import planned, ready_to_start
from launch.runs.resume import resume
from worker.common.errors import InputError
from worker.config.settings import Settings
from worker.run.folder import Manifest, RunFolder


def train(given: dict[str, Any], listener: Listener, overwrite: bool = False, waits_in_queue: bool = False) -> Launch:
    """Returns once the run trains, waits in a queue, or has ended."""
    settings = _configured(given, listener)
    folder = RunFolder(settings.log)
    if backend_for(settings).is_requeued(folder):
        listener.warn("This job was requeued, so its run is resumed.")
        return resume(folder, {}, listener)
    claim.settle_abandoned_overwrite(folder)
    claim.check_usable(folder)
    _check_network(settings, folder, listener)
    settings = ready_to_start(settings, folder, given, listener)
    if folder.run_json.exists() and not overwrite:
        listener.confirm_overwrite(folder.path, "a run")
        overwrite = True
    launch = Launch(folder, listener)
    with launch.replacement.attended():
        with claim.exclusively(folder):
            claim.check_usable(folder)
            if folder.run_json.exists() and not overwrite:
                raise InputError(f"another launch has just used {folder.path}")
            run = startup.checked_run(folder, settings)
            listener.before_start(backend_for(settings))
            if folder.run_json.exists():
                launch.replacement.begin()
            with launch.stopped_on_error():
                launch.monitor = startup.begin(folder, run, given, is_new=True)
        launch.until_training(waits_in_queue)
    return launch


def dry_run(given: dict[str, Any], listener: Listener) -> tuple[Manifest, RunFolder]:
    settings = _configured(given, listener)
    folder = RunFolder(settings.log)
    _check_network(settings.changed(init_from=None), folder, listener)  # That file may be yet to come.
    return planned(settings, given, listener), folder


def _configured(given: dict[str, Any], listener: Listener) -> Settings:
    settings = checked_settings(given, listener)
    if "alg" not in given and settings.alg != Settings.alg:
        listener.warn(f"{Settings.alg} cannot handle {settings.env_id}, so this run uses {settings.alg}.")
    for warning in flag_warnings(settings, given):
        listener.warn(warning)
    return settings


def _check_network(settings: Settings, folder: RunFolder, listener: Listener) -> None:
    if settings.init_from and RunFolder(settings.init_from).path.is_relative_to(folder.path):
        raise InputError(
            f"--init-from: the new run would overwrite {settings.init_from}. Choose another folder with -l."
        )
    if settings.init_from or ":" in settings.model + settings.alg:
        from launch.runs.network_checks import check_network  # Imports torch, which takes seconds.

        if warning := check_network(settings):
            listener.warn(f"--init-from: {warning}")
