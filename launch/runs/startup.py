"""From checked settings to a running monitor, or to a submitted job."""

import contextlib
import os
import shlex
import signal
import uuid
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

import psutil

from launch.backends.base import NameTaken
from launch.backends.modes import backend_for
from launch.backends.placement import check_spread
from launch.backends.plan import process_names
from launch.backends.profile import versions
from launch.backends.signalling import adopt, find, is_alive, is_frozen, send, wait_until
from launch.runs import scripts
from launch.runs.host_checks import check_hosts
from launch.runs.pinning import pin_code
from launch.runs.provenance import code_versions
from worker.accelerated import kernels
from worker.common.errors import InputError, RunFailed
from worker.common.files import write_atomically
from worker.common.machine import BFLOAT16_FEATURES, processor_features
from worker.common.secret_names import holds_a_secret
from worker.config.flags import as_arguments
from worker.run.folder import RunFolder
from worker.run.manifest import Manifest
from worker.run.state import BatchJob, Home
from worker.settings import Settings
from worker.training.transport_choice import uses_insecure_rpc

_SILENCE_OF_A_HUNG_MONITOR = 10


def checked_run(folder: RunFolder, settings: Settings) -> Manifest:
    """Asks the hosts, or the scheduler, and changes nothing."""
    run, backend = Manifest(settings, uuid.uuid4().hex, versions(), code=code_versions(settings)), backend_for(settings)
    if script := backend.batch_script(run, folder):
        backend.test_submission(script)
        return run
    hosts = backend.hosts()
    check_spread(settings, hosts)
    return replace(run, hosts=hosts, interface=check_hosts(settings, folder, hosts), fast_paths=_fast_paths(settings))


def _fast_paths(settings: Settings) -> tuple[str, ...]:
    """This compiles the kernels, once, and not in every worker."""
    bfloat16 = sorted(processor_features() & BFLOAT16_FEATURES) if settings.bfloat16 else []
    return tuple(filter(None, [kernels.description() if settings.kernels else None, *bfloat16]))


def begin(folder: RunFolder, run: Manifest, given: dict[str, Any], is_new: bool = False) -> psutil.Process | None:
    """Returns the monitor, unless a job is to start it."""
    backend, typed = backend_for(run.settings), given if is_new else None
    close_if_secret(folder.path, given | run.settings.values)
    if script := backend.batch_script(run, folder):
        _prepare(folder, run, typed, script)
        backend.submit(folder)
        return None
    while True:
        with contextlib.suppress(NameTaken):
            attempt = replace(run, settings=backend.with_free_names(given))
            _prepare(folder, attempt, typed, None)
            return start_monitor(folder, attempt)


def close_if_secret(folder: Path, flags: dict[str, Any]) -> None:
    """To other users. The folder's records, scripts and checkpoints will hold the values of the `flags`."""
    if holds_a_secret(as_arguments(flags)):
        folder.chmod(folder.stat().st_mode & ~0o077)


def _prepare(folder: RunFolder, run: Manifest, typed: dict[str, Any] | None, batch_script: str | None) -> None:
    """`typed` is None for a resume."""
    job = backend_for(run.settings).allocation()
    try:
        if typed is None:
            before = folder.read_run()
            scripts.aim_cmd_script(folder, before.settings.log)
            replaced = (version for version in before.code if version not in run.code)
            then, now = before.settings.values, run.settings.values
            changed = {name: value for name, value in then.items() if value != now.get(name, value)}
            run = replace(
                run, earlier_code=(*before.earlier_code, *replaced), earlier_settings=changed | before.earlier_settings
            )
        folder.write_run(run)
        pin_code(folder.code, run)
        if typed is not None:
            scripts.write_cmd_script(folder, run.settings, typed)
        folder.checkpoints.mkdir(exist_ok=True)
        folder.events.mkdir(exist_ok=True)
        folder.forget_agents()
        if batch_script:
            folder.home.write(Home(vacated=True))
            write_atomically(folder.job_script, os.fsencode(batch_script))
        else:
            folder.settle_here()
            _make_keys(folder, run)
        if not job or folder.job.read().id != job:
            folder.job.write(BatchJob(job))
        # Written now, while there is room, so that they can still be overwritten on a full disk.
        folder.supervision.write(None)
        folder.pulse.write(None)
        folder.save_request.write(None)
        for name in process_names(run.settings):
            folder.record(name).write(None)
        folder.rollback.path.unlink(missing_ok=True)
        folder.clear_ending()
        folder.env_fault.write(None)
        folder.env_attributes.write(None)
        folder.progress.write(folder.progress.find())
        scripts.write_kill_script(folder, run)
    except OSError as error:
        raise InputError(f"--log: cannot write to {folder.path}: {error.strerror}") from None


def _make_keys(folder: RunFolder, run: Manifest) -> None:
    """New with each launch, so that a copy of the folder opens no later one."""
    if run.spans_hosts and not uses_insecure_rpc(run):
        from ps.curve import Keys  # Slow to import, and most runs need none.

        folder.write_keys(astuple(Keys.generate()))


def start_monitor(folder: RunFolder, run: Manifest) -> psutil.Process:
    backend = backend_for(run.settings, run.launch_id)
    try:
        monitor = adopt(backend.start(backend.plan(folder, ["monitor"])[0]))
    except NameTaken:
        raise
    except (OSError, psutil.NoSuchProcess) as error:
        raise RunFailed(f"The monitor could not be started: {error}") from None
    wait_until(lambda: folder.lock("monitor").holder() or not is_alive(monitor), 60)
    return monitor


def make_way_for_monitor(folder: RunFolder, is_changed: bool) -> None:
    if not folder.is_home():
        host = folder.home.read().host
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
