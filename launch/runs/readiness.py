"""Fitting checked settings to this machine, for a start, a resume or a dry run."""

from typing import Any

from launch.backends.modes import backend_for
from launch.backends.plan import process_names
from launch.runs.configure import with_available_mode
from launch.runs.gpu_checks import check_gpus, crowding
from launch.runs.listener import Listener
from worker.run.folder import RunFolder
from worker.run.manifest import LOOPBACK, Manifest
from worker.settings import Settings
from worker.training.transport_choice import check_transport


def ready_to_start(settings: Settings, folder: RunFolder, given: dict[str, Any], listener: Listener) -> Settings:
    settings = with_available_mode(settings, given, listener).changed(log=str(folder.path))
    backend = backend_for(settings)
    backend.with_free_names(given)  # Refuses a typed name that is taken, while nothing has changed yet.
    # On other hosts, a worker that lacks its GPU says so as it starts.
    if settings.gpu and not settings.hosts and not backend.is_scheduler:
        for warning in crowding(settings, process_names(settings), {}, check_gpus(settings.gpu)):
            listener.warn(warning)
    hosts = backend.hosts(is_dry_run=True)
    check_transport(Manifest(settings, "", {}, hosts, settings.interface or LOOPBACK))
    return settings


def planned(settings: Settings, given: dict[str, Any], listener: Listener) -> Manifest:
    """A dry run may name a mode that is not installed here."""
    if "mode" not in given:
        settings = with_available_mode(settings, given, listener)
    backend = backend_for(settings)
    settings = backend.with_free_names(given) if backend.is_installed() else settings
    return Manifest(settings, "LAUNCH_ID", {}, backend.hosts(is_dry_run=True))
