"""Continuing a run, from its newest checkpoint or from an earlier one."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from launch.backends.modes import backend_for, live_job
from launch.backends.signalling import wait_until
from launch.runs import claim, configure, startup
from launch.runs.checks import flag_warnings
from launch.runs.demo_checks import check_demos
from launch.runs.following import Launch
from launch.runs.listener import Listener
from launch.runs.pinning import pin_code
from launch.runs.provenance import code_warnings
from launch.runs.readiness import planned, ready_to_start
from launch.runs.trust import remember, without_foreign_directory
from launch.state.presence import is_live
from launch.supervision.replacement import Replacement
from launch.supervision.shutdown import shut_down
from worker.algorithms.parts.replay_options import is_off_policy
from worker.algorithms.spec import OPTIMISER_FLAGS
from worker.common.errors import InputError, RunFailed
from worker.config.flags import FLAGS, scoring_values
from worker.run.folder import RunFolder
from worker.run.manifest import Manifest
from worker.run.scores import read_scoreboard, reason_to_finish
from worker.run.state import KILLED, Ending
from worker.run.upkeep import forget_upkeep
from worker.settings import Settings


def resume(
    folder: RunFolder,
    given: dict[str, Any],
    listener: Listener,
    source: str | None = None,
    waits_in_queue: bool = False,
    launch_id: str | None = None,
) -> Launch:
    """`source` names a checkpoint to go back to. With a `launch_id`, this carries out that very launch."""
    settings, checkpoint = _configured(folder, given, listener, source)
    launch, backend = Launch(folder, listener), backend_for(settings)
    with launch.replacement.attended():
        with claim.exclusively(folder):
            if job := live_job(folder):
                raise InputError(f"{folder.path} is already under way: {job}")
            if is_live(folder) and not folder.is_over() and not backend.is_requeued(folder):
                run = folder.read_run()
                startup.make_way_for_monitor(folder, is_changed=settings != run.settings or bool(source))
                if not folder.code.archive.exists():  # An earlier release has started the run.
                    pin_code(folder.code, run)
                listener.before_start(backend)
                listener.warn("The run is still training. Bringing back its monitor.")
                launch.monitor = startup.start_monitor(folder, run)
            else:
                if is_live(folder) or not folder.home.read().vacated:
                    shut_down(folder, KILLED)
                settings = ready_to_start(settings, folder, given, listener)
                if not checkpoint:
                    _check_something_is_left(folder, settings)
                    checkpoint = _newest_after_a_deletion(folder)
                run = startup.checked_run(folder, settings)
                listener.before_start(backend)
                remember(settings)
                _go_back(folder, checkpoint, given, listener)
                _deal_out_states(folder, settings, listener)
                with launch.stopped_on_error():
                    launch.monitor = startup.begin(folder, replace(run, launch_id=launch_id or run.launch_id), given)
        launch.until_training(waits_in_queue)
    return launch


def carry_out_job(folder: RunFolder, launch_id: str, listener: Listener) -> Launch:
    """Inside the batch job that a launch has submitted. Nobody may be reading its output, so `status` must tell."""
    folder.refresh()
    # The job may be quicker than the launch that submitted it.
    wait_until(lambda: folder.launch_lock.holder() is None and folder.job.read().id, 60)
    if folder.read_run().launch_id != launch_id:
        raise InputError(f"{folder.path} now holds another launch, which was left alone")
    try:
        launch = resume(folder, {}, listener, launch_id=launch_id)
    except (InputError, RunFailed) as error:
        ending = folder.ending()
        if folder.read_run().launch_id != launch_id:
            Replacement(folder).leave_note(str(error))
        elif not (ending and ending.state == "finished") and not is_live(folder):
            folder.clear_ending()
            folder.end(Ending("failed", str(error)))
            Replacement(folder).settle_if_unattended()
        raise
    if launch.outcome and launch.outcome.is_rolled_back:
        launch.replacement.leave_note(launch.outcome.reason)
    return launch


def dry_run(folder: RunFolder, given: dict[str, Any], listener: Listener, source: str | None) -> Manifest:
    return planned(_configured(folder, given, listener, source)[0], given, listener)


def _configured(
    folder: RunFolder, given: dict[str, Any], listener: Listener, source: str | None
) -> tuple[Settings, Path | None]:
    old = without_foreign_directory(folder.read_run().settings, folder.path)
    if not (given or source or folder.is_over()) and folder.live_processes():
        return old, None  # Only the monitor comes back, with the pinned code. The files may be anything by now.
    settings = configure.resumed_settings(old, given)
    for warning in (*flag_warnings(settings, given), *code_warnings(folder.read_run())):
        listener.warn(warning)
    check_demos(settings, is_resumed=bool(folder.checkpoint_steps()))
    if settings.demos != old.demos and not (settings.offline or is_off_policy(settings)):
        listener.warn(f"Warning: {settings.alg} clones --demos only as a run begins. Start one with --init-from.")
    # These import torch, which takes seconds.
    if settings.alg_arg != old.alg_arg:
        from launch.runs.network_checks import check_options_fit

        check_options_fit(settings, folder)
    if source is None:
        return settings, None
    from worker.run.rewind import find_own_checkpoint

    fixed = {name: value for name, value in settings.values.items() if name in FLAGS and FLAGS[name].fixed}
    return settings, find_own_checkpoint(folder, source, settings, fixed)


def _check_something_is_left(folder: RunFolder, settings: Settings) -> None:
    ending, progress = folder.ending(), folder.progress.find()
    if ending and ending.state == "finished" and folder.is_over() and progress:
        # Under other evaluation flags, the best score has yet to be taken again.
        confirmed = (
            read_scoreboard(folder).confirmed
            if scoring_values(settings) == scoring_values(folder.read_run().settings)
            else None
        )
        if reason := reason_to_finish(settings, progress.step, progress.seconds, confirmed):
            raise InputError(f"the run has {reason}. To train on, resume with a higher limit.")


def _newest_after_a_deletion(folder: RunFolder) -> Path | None:
    """If the scores go beyond the checkpoints, the run must go back. The tester would otherwise score nothing new."""
    board, steps = read_scoreboard(folder), folder.checkpoint_steps()
    if not board.rows or board.rows[-1].step <= max(steps, default=-1):
        return None
    if board.best and board.best.step > max(steps, default=-1) and folder.best_checkpoint.exists():
        return folder.best_checkpoint
    newest = folder.checkpoint(steps[-1]) if steps else folder.best_checkpoint
    if not newest.exists():
        raise InputError(f"{folder.checkpoints} has no checkpoint left to resume from. Start a new run.")
    return newest


def _go_back(folder: RunFolder, checkpoint: Path | None, given: dict[str, Any], listener: Listener) -> None:
    """To the one that was asked for or, after a blow-up, to the last healthy one."""
    ending = folder.ending()
    has_failed = ending is not None and ending.state == "failed" and ending != KILLED
    if not (checkpoint or has_failed or given.keys() & OPTIMISER_FLAGS):
        return
    from worker.run.rewind import last_healthy, rewind  # Imports torch, which takes seconds.

    if source := checkpoint or last_healthy(folder, since_best=has_failed):
        cause = "" if checkpoint else "The newest weights seem to have blown up. "
        archive = shlex.quote(str(rewind(folder, source)))
        listener.warn(f"{cause}Going back to {source.name}. The checkpoints and scores so far are kept in {archive}")
    elif not has_failed and last_healthy(folder, since_best=True):
        listener.warn("The weights have grown a hundredfold since best.pt. If it learns no more, resume --from best.")


def _deal_out_states(folder: RunFolder, settings: Settings, listener: Listener) -> None:
    leaving = [f"w-{index}" for index in range(settings.num_workers, folder.read_run().settings.num_workers)]
    for warning in forget_upkeep(folder, leaving):
        listener.warn(warning)
    if set(folder.all_worker_states()) - {folder.worker_states(settings.num_workers)}:
        from worker.run.worker_state import redistribute  # Imports NumPy.

        for warning in redistribute(folder, settings.num_workers):
            listener.warn(warning)
