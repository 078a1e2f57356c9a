"""From checked settings to a running monitor, or to a submitted job."""

import contextlib
import shlex
import signal
import uuid
from dataclasses import replace
from typing import Any

import psutil

from launch.runs import configure
from launch.runs import scripts
from launch.backends import slurm
from launch.backends.profile import versions
from launch.backends.placement import with_home_named
from launch.runs.host_checks import check_hosts
from launch.backends.spawn import backend_for
from launch.backends.plan import plan, process_names
from launch.backends.signalling import find, is_alive, is_frozen, send, wait_until
from launch.backends.tmux import SessionTaken, free_session_name
from worker.common.errors import InputError, RunFailed
from worker.run.folder import Run, RunFolder
from worker.config.settings import Settings

_SILENCE_OF_A_HUNG_MONITOR = 10


def is_submitted(settings: Settings) -> bool:
    return settings.mode == "slurm" and not slurm.allocation()


def with_free_session(settings: Settings, given: dict[str, Any]) -> Settings:
    if settings.mode != "tmux":
        return settings
    return replace(settings, session=free_session_name(settings.session, may_differ="session" not in given))


def checked_run(folder: RunFolder, settings: Settings) -> Run:
    """Asks the hosts, or Slurm, and changes nothing."""
    run = Run(settings, uuid.uuid4().hex, versions())
    if is_submitted(settings):
        slurm.test_submission(run, folder)
        return run
    hosts = slurm.allocated_hosts(settings) if settings.mode == "slurm" else with_home_named(settings.hosts)
    configure.check_spread(settings, hosts)
    return replace(run, hosts=hosts, interface=check_hosts(settings, folder, hosts))


def begin(folder: RunFolder, run: Run, given: dict[str, Any]) -> psutil.Process | None:
    """Returns the monitor, unless a job is to start it."""
    if is_submitted(run.settings):
        _prepare(folder, run)
        slurm.submit(folder)
        return None
    while True:
        with contextlib.suppress(SessionTaken):  # Another launch was quicker.
            attempt = replace(run, settings=with_free_session(run.settings, given))
            _prepare(folder, attempt)
            return start_monitor(folder, attempt)


def _prepare(folder: RunFolder, run: Run) -> None:
    job = slurm.allocation() if run.settings.mode == "slurm" else None
    try:
        folder.write_run(run)
        folder.checkpoints.mkdir(exist_ok=True)
        folder.events.mkdir(exist_ok=True)
        folder.forget_agents()
        if is_submitted(run.settings):
            folder.home.write({"machine": None, "vacated": True})
            scripts.write_job_script(folder, run)
        else:
            folder.settle_here()
        if not job or folder.job.read().get("id") != job:
            folder.job.write({"id": job})
        # Written now, while there is room, so that they can still be overwritten on a full disk.
        for record in (folder.supervision, folder.pulse, *map(folder.record, process_names(run.settings))):
            record.write({})
        folder.clear_ending()
        folder.progress.write(folder.progress.read())
        scripts.write_kill_script(folder, run)
    except OSError as error:
        raise InputError(f"--log: cannot write to {folder.path}: {error.strerror}") from None


def start_monitor(folder: RunFolder, run: Run) -> psutil.Process:
    try:
        monitor = psutil.Process(backend_for(run).start(plan(run.settings, folder, ["monitor"])[0]))
    except SessionTaken:
        raise
    except (OSError, psutil.NoSuchProcess) as error:
        raise RunFailed(f"The monitor could not be started: {error}") from None
    wait_until(lambda: folder.lock("monitor").holder() or not is_alive(monitor), 60)
    return monitor


def make_way_for_monitor(folder: RunFolder, is_changed: bool) -> None:
    if not folder.is_home():
        host = folder.home.read().get("host")
        raise InputError(f"{folder.path} is already running, on {host}. Only there can its monitor be brought back.")
    if is_changed:
        raise InputError(f"the run is live. To change its flags, first: launch stop {shlex.quote(str(folder.path))}")
    if monitor := find(folder.lock("monitor").holder()):
        record = folder.record("monitor")
        before = record.read()
        if not is_frozen(monitor) and wait_until(lambda: record.read() != before, _SILENCE_OF_A_HUNG_MONITOR):
            raise InputError(f"{folder.path} is already running")
        send(monitor, signal.SIGKILL)
        wait_until(lambda: not is_alive(monitor), 5)
