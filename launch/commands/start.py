"""launch, and launch resume."""

import contextlib
import shlex
import shutil
import signal
import sys
import uuid
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import psutil

from launch import claim, configure, scripts
from launch.processes.backends import backend_for
from launch.processes.plan import plan, process_names
from launch.processes.shutdown import shut_down
from launch.processes.signalling import find, is_alive, is_frozen, send, wait_until
from launch.processes.tmux import SessionTaken, free_session_name
from launch.views.follow import follow
from launch.views.terminal import err, out
from worker.errors import InputError, RunFailure
from worker.run_folder import KILLED, Run, RunFolder
from worker.scores import read_scores, reason_to_finish
from worker.settings import FLAGS, Settings
from worker.signals import StopSignal

_SILENCE_OF_A_HUNG_MONITOR = 10


def launch(given: dict[str, Any], dry_run: bool, overwrite: bool, wait: bool) -> int:
    settings = configure.new_settings(given)
    folder = RunFolder(settings.log)
    if dry_run:
        return _print_plan(settings, folder, given)
    claim.check_usable(folder)
    settings = _ready_to_start(settings, folder, given, is_new=True)
    if folder.run_json.exists() and not overwrite:
        claim.ask_to_overwrite(folder)
        overwrite = True
    with claim.exclusively(folder):
        claim.check_usable(folder)
        if folder.run_json.exists() and not overwrite:
            raise InputError(f"another launch has just used {folder.path}")
        stop = StopSignal(on_hangup=False)
        claim.erase_run(folder)
        monitor = _begin(folder, settings, given)
        scripts.write_cmd_script(folder, settings, given)
    return follow(folder, monitor, stop, wait)


def resume(folder: RunFolder, given: dict[str, Any], dry_run: bool, wait: bool) -> int:
    run = folder.read_run()
    settings = configure.resumed_settings(run.settings, given)
    if dry_run:
        return _print_plan(settings, folder, given)
    with claim.exclusively(folder):
        stop = StopSignal(on_hangup=False)
        if folder.live_processes() and not folder.is_over():
            run = folder.read_run()
            _make_way_for_monitor(folder, is_changed=settings != run.settings)
            err.print("The run is still training. Bringing back its monitor.")
            monitor = _start_monitor(folder, run)
        else:
            shut_down(folder, KILLED)
            settings = _ready_to_start(settings, folder, given, is_new=False)
            _check_something_is_left(folder, settings)
            monitor = _begin(folder, settings, given)
    return follow(folder, monitor, stop, wait)


def _print_plan(settings: Settings, folder: RunFolder, given: dict[str, Any]) -> int:
    if "mode" not in given:
        settings = configure.with_available_mode(settings, given)
    if shutil.which("tmux"):
        settings = _with_free_session(settings, given)
    changed = {name: value for name in FLAGS if (value := getattr(settings, name)) != getattr(Settings(), name)}
    where = (
        f"one window each in the tmux session {settings.session}" if settings.mode == "tmux" else "in the background"
    )
    out.print(f"# Dry run. {settings.alg} on {settings.env_id}, with these processes, {where}.")
    out.print(f"# They read from {folder.run_json}: {shlex.join(scripts.as_arguments(changed)) or 'the defaults'}")
    for spec in plan(settings, folder):
        out.print(spec.command_line())
    return 0


def _ready_to_start(settings: Settings, folder: RunFolder, given: dict[str, Any], is_new: bool) -> Settings:
    settings = replace(configure.with_available_mode(settings, given), log=str(folder.path))
    _with_free_session(settings, given)  # Refuses a typed name that is taken, while nothing is erased yet.
    if is_new and settings.init_from and RunFolder(settings.init_from).path.is_relative_to(folder.path):
        raise InputError(
            f"--init-from: the new run would overwrite {settings.init_from}. Choose another folder with -l."
        )
    if settings.gpu or ":" in settings.model + settings.alg or (is_new and settings.init_from):
        from worker import rehearsal  # Imports torch, which takes seconds.

        if settings.gpu:
            rehearsal.check_gpus(settings.gpu)
        rehearsal.check_network(settings, is_new)
    return settings


def _check_something_is_left(folder: RunFolder, settings: Settings) -> None:
    ending, progress = folder.ending(), folder.progress.read()
    if ending and ending.state == "finished" and folder.is_over() and progress:
        reason = reason_to_finish(settings, progress["step"], progress["seconds"], read_scores(folder.scores))
        if reason:
            raise InputError(f"the run has {reason}. To train on, resume with a higher limit.")


def _make_way_for_monitor(folder: RunFolder, is_changed: bool) -> None:
    if is_changed:
        raise InputError(f"the run is live. To change its flags, first: launch stop {shlex.quote(str(folder.path))}")
    if monitor := find(folder.lock("monitor").holder()):
        record = folder.record("monitor")
        before = record.read()
        if not is_frozen(monitor) and wait_until(lambda: record.read() != before, _SILENCE_OF_A_HUNG_MONITOR):
            raise InputError(f"{folder.path} is already running")
        send(monitor, signal.SIGKILL)
        wait_until(lambda: not is_alive(monitor), 5)


def _with_free_session(settings: Settings, given: dict[str, Any]) -> Settings:
    if settings.mode != "tmux":
        return settings
    return replace(settings, session=free_session_name(settings.session, may_differ="session" not in given))


def _begin(folder: RunFolder, settings: Settings, given: dict[str, Any]) -> psutil.Process:
    while True:
        with contextlib.suppress(SessionTaken):  # Another launch was quicker.
            return _start_monitor(folder, _prepare(folder, _with_free_session(settings, given)))


def _prepare(folder: RunFolder, settings: Settings) -> Run:
    versions = {name: version(name) for name in ("launch", "torch", "gymnasium", "numpy")}
    run = Run(settings, uuid.uuid4().hex, versions | {"python": sys.version.split()[0]})
    try:
        folder.write_run(run)
        folder.checkpoints.mkdir(exist_ok=True)
        folder.events.mkdir(exist_ok=True)
        # Written now, while there is room, so that they can still be overwritten on a full disk.
        folder.clear_ending()
        for record in (folder.supervision, *map(folder.record, process_names(settings))):
            record.write({})
        folder.progress.write(folder.progress.read())
        scripts.write_kill_script(folder, run)
    except OSError as error:
        raise InputError(f"--log: cannot write to {folder.path}: {error.strerror}") from None
    return run


def _start_monitor(folder: RunFolder, run: Run) -> psutil.Process:
    try:
        monitor = psutil.Process(backend_for(run).start(plan(run.settings, folder)[0]))
    except SessionTaken:
        raise
    except (OSError, psutil.NoSuchProcess) as error:
        raise RunFailure(f"The monitor could not be started: {error}") from None
    wait_until(lambda: folder.lock("monitor").holder() or not is_alive(monitor), 60)
    return monitor
