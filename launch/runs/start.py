"""launch, and launch resume."""

import shutil
from dataclasses import replace
from typing import Any

import psutil

from launch.runs import claim
from launch.runs import configure
from launch.runs import scripts
from launch.runs import startup
from launch.runs.checks import warn_of_ignored_flags
from launch.backends import slurm
from launch.backends.placement import with_home_named
from launch.state.presence import is_live
from launch.supervision.shutdown import shut_down
from launch.views.dry_run import print_plan
from launch.cli.follow import follow
from launch.views.terminal import err
from worker.common.errors import InputError
from worker.run.folder import KILLED, Run, RunFolder
from worker.run.scores import read_scores, reason_to_finish
from worker.config.settings import Settings
from worker.common.signals import StopSignal


def launch(given: dict[str, Any], dry_run: bool, overwrite: bool, wait: bool) -> int:
    settings = configure.new_settings(given)
    warn_of_ignored_flags(settings, given)
    folder = RunFolder(settings.log)
    if dry_run:
        return _print_plan(settings, folder, given)
    if slurm.is_requeued(folder):
        err.print("Slurm has requeued this job, so its run is resumed.")
        return resume(folder, {}, dry_run, wait)
    claim.check_usable(folder)
    settings = _ready_to_start(settings, folder, given, is_new=True)
    if folder.run_json.exists() and not overwrite:
        claim.ask_to_overwrite(folder.path, "a run")
        overwrite = True
    with claim.exclusively(folder):
        claim.check_usable(folder)
        if folder.run_json.exists() and not overwrite:
            raise InputError(f"another launch has just used {folder.path}")
        run = startup.checked_run(folder, settings)
        stop = _stop_signal(settings)
        claim.erase_run(folder)
        monitor = startup.begin(folder, run, given)
        scripts.write_cmd_script(folder, settings, given)
    return _follow(folder, monitor, stop, wait)


def resume(folder: RunFolder, given: dict[str, Any], dry_run: bool, wait: bool, launch_id: str | None = None) -> int:
    """With a `launch_id`, this carries out that launch and is not a new one."""
    run = folder.read_run()
    settings = configure.resumed_settings(run.settings, given)
    warn_of_ignored_flags(settings, given)
    if dry_run:
        return _print_plan(settings, folder, given)
    with claim.exclusively(folder):
        if job := slurm.live_job(folder):
            raise InputError(f"{folder.path} is already under way: {job}")
        if is_live(folder) and not folder.is_over() and not slurm.is_requeued(folder):
            run, stop = folder.read_run(), _stop_signal(settings)
            startup.make_way_for_monitor(folder, is_changed=settings != run.settings)
            err.print("The run is still training. Bringing back its monitor.")
            monitor: psutil.Process | None = startup.start_monitor(folder, run)
        else:
            if is_live(folder) or not folder.home.read().get("vacated"):
                shut_down(folder, KILLED)
            settings = _ready_to_start(settings, folder, given, is_new=False)
            _check_something_is_left(folder, settings)
            run = startup.checked_run(folder, settings)
            stop = _stop_signal(settings)
            monitor = startup.begin(folder, replace(run, launch_id=launch_id or run.launch_id), given)
    return _follow(folder, monitor, stop, wait)


def _stop_signal(settings: Settings) -> StopSignal:
    return StopSignal(on_hangup=False, also=slurm.WARNING_SIGNALS if settings.mode == "slurm" else ())


def _follow(folder: RunFolder, monitor: psutil.Process | None, stop: StopSignal, wait: bool) -> int:
    status = follow(folder, monitor, stop, wait)
    is_out_of_time = stop.name == slurm.TIME_LIMIT_SIGNAL.name and slurm.is_batch_script()
    ending = folder.ending()
    if is_out_of_time and ending and ending.state == "stopped" and folder.read_run().settings.auto_requeue:
        slurm.requeue()
    return status


def _print_plan(settings: Settings, folder: RunFolder, given: dict[str, Any]) -> int:
    if "mode" not in given:
        settings = configure.with_available_mode(settings, given)
    if shutil.which("tmux"):
        settings = startup.with_free_session(settings, given)
    hosts = slurm.stand_in_hosts(settings) if settings.mode == "slurm" else with_home_named(settings.hosts)
    print_plan(Run(settings, "LAUNCH_ID", {}, hosts), folder, startup.is_submitted(settings))
    return 0


def _ready_to_start(settings: Settings, folder: RunFolder, given: dict[str, Any], is_new: bool) -> Settings:
    settings = replace(configure.with_available_mode(settings, given), log=str(folder.path))
    startup.with_free_session(settings, given)  # Refuses a typed name that is taken, while nothing is erased yet.
    if is_new and settings.init_from and RunFolder(settings.init_from).path.is_relative_to(folder.path):
        raise InputError(
            f"--init-from: the new run would overwrite {settings.init_from}. Choose another folder with -l."
        )
    # On other hosts, a worker that lacks its GPU says so as it starts.
    uses_own_gpus = settings.gpu and not settings.hosts and settings.mode != "slurm"
    if uses_own_gpus or ":" in settings.model + settings.alg or (is_new and settings.init_from):
        from launch.runs import network_checks  # Imports torch, which takes seconds.

        if uses_own_gpus:
            network_checks.check_gpus(settings.gpu)
        network_checks.check_network(settings, is_new)
    return settings


def _check_something_is_left(folder: RunFolder, settings: Settings) -> None:
    ending, progress = folder.ending(), folder.progress.read()
    if ending and ending.state == "finished" and folder.is_over() and progress:
        reason = reason_to_finish(settings, progress["step"], progress["seconds"], read_scores(folder.scores))
        if reason:
            raise InputError(f"the run has {reason}. To train on, resume with a higher limit.")
