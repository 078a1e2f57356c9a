"""launch sweep, and launch resume on a sweep."""

import contextlib
import shlex
import uuid
from dataclasses import replace
from typing import Any

import psutil

from launch.backends.plan import PYTHON, ProcessSpec
from launch.backends.signalling import is_alive, wait_until
from launch.backends.spawn import backend_for
from launch.backends.tmux import SessionTaken, free_session_name
from launch.cli.follow_sweep import report_ending, say_how_to_watch, watch
from launch.cli.sweep_control import shut_down
from launch.runs.claim import ask_to_overwrite, exclusively
from launch.runs.configure import with_available_mode
from launch.sweeps import checks, claim
from launch.sweeps.definition import Sweep, describe
from launch.sweeps.flags import PLACE, Limits, Search
from launch.sweeps.folder import SweepFolder, trial_name
from launch.sweeps.sampling import RANDOM_SAMPLES, next_values
from launch.sweeps.status import Observer, SweepStatus
from launch.sweeps.study import Study
from launch.sweeps.trial_runs import arguments_for
from launch.sweeps.trials import Trial
from launch.views.terminal import err, out
from worker.common.errors import InputError, RunFailed
from worker.common.files import last_lines
from worker.common.signals import StopSignal
from worker.config.flags import long_flag
from worker.config.settings import Settings
from worker.run.folder import Ending, Run, RunFolder


def start(
    preset: str | None,
    typed: dict[str, Any],
    search: Search,
    limits: Limits,
    dry_run: bool,
    overwrite: bool,
    wait: bool,
) -> int:
    sweep = checks.new_sweep(preset, typed, search, limits)
    folder = SweepFolder((sweep.presets.get(preset or "", {}) | typed).get("log", Settings.log))
    if not overwrite and _is_unfinished(folder, sweep):
        err.print(f"{folder.path} holds this very sweep, so it is resumed.")
        return _continue(folder, sweep, dry_run, wait)
    if dry_run:
        return _print_plan(folder, sweep, [])
    claim.check_usable(folder)
    checks.check_gpus(sweep)
    checks.check_networks(sweep, folder.path)
    host = _host(sweep)
    if folder.exists() and not overwrite:
        ask_to_overwrite(folder.path, "a sweep with its trials")
        overwrite = True
    with exclusively(RunFolder(folder.path)):
        claim.check_usable(folder)
        if folder.exists() and not overwrite:
            raise InputError(f"another sweep has just used {folder.path}")
        stop = StopSignal(on_hangup=False)
        claim.erase_trials(folder)
        scheduler, host = _begin(folder, sweep, host)
    return _follow(folder, scheduler, host, stop, wait)


def resume(folder: SweepFolder, typed: dict[str, Any], dry_run: bool, wait: bool) -> int:
    if refused := [name for name in typed if name not in PLACE]:
        raise InputError(
            f"{long_flag(refused[0])} cannot change when a sweep is resumed. Only -m, --session and --gpu can."
        )
    checks.check_placement(typed)
    observer = Observer(folder)
    sweep = replace(observer.sweep, place=observer.sweep.place | typed)
    if not dry_run and _has_work_left(observer):
        sweep = checks.resumed_sweep(sweep, folder.path, has_new_trials=observer.status().counts["waiting"] > 0)
    return _continue(folder, sweep, dry_run, wait)


def _is_unfinished(folder: SweepFolder, sweep: Sweep) -> bool:
    """Whether the folder holds the same trials, and has work left. Limits and place may differ."""
    with contextlib.suppress(InputError):
        old = Observer(folder)
        same = replace(old.sweep, limits=sweep.limits, place=sweep.place, replay_bytes=sweep.replay_bytes) == sweep
        return same and _has_work_left(old)
    return False


def _has_work_left(observer: Observer) -> bool:
    settled = sum(trial.is_settled for trial in observer.study.trials())
    return settled < observer.sweep.total or observer.folder.ending() is None


def _continue(folder: SweepFolder, sweep: Sweep, dry_run: bool, wait: bool) -> int:
    observer = Observer(folder)
    if dry_run:
        return _print_plan(folder, sweep, observer.trials())
    with exclusively(RunFolder(folder.path)):
        if folder.scheduler_lock.holder() is not None:
            raise InputError(f"{folder.path} is already running")
        if not _has_work_left(observer):
            raise InputError(f"every trial has ended. See: launch status {shlex.quote(str(folder.path))}")
        checks.check_gpus(sweep)
        host, stop = _host(sweep), StopSignal(on_hangup=False)
        scheduler, host = _begin(folder, sweep, host)
    return _follow(folder, scheduler, host, stop, wait)


def _print_plan(folder: SweepFolder, sweep: Sweep, trials: list[Trial]) -> int:
    known = min(sweep.total, RANDOM_SAMPLES * len(sweep.seeds)) if sweep.search.samples else sweep.total
    while len(trials) < known:
        trials.append(Trial(len(trials), next_values(sweep, trials)))
    left = [trial for trial in trials if not (trial.is_settled or trial.state in ("finished", "pruned"))]
    out.print(f"# Dry run. {len(left) + sweep.total - len(trials):,} trials, each started when there is room for it.")
    if sweep.gpus:
        out.print(f"# Each gets the GPU that is freest by then, and not always {sweep.gpus[0]}.")
    for trial in left:
        out.print(f"# {trial_name(trial.number)}: {' '.join(describe(trial.values).split())}")
        out.print(shlex.join(["launch", *arguments_for(folder, sweep, trial, next(iter(sweep.gpus), None))]))
    if len(trials) < sweep.total:
        out.print(f"# The other {sweep.total - len(trials):,} are sampled as the sweep goes on.")
    return 0


def _host(sweep: Sweep) -> Settings:
    """Where the scheduler goes: as a run's monitor would."""
    host = with_available_mode(Settings(**sweep.place, directory=sweep.directory), sweep.place)
    if host.mode != "tmux":
        return host
    return replace(host, session=free_session_name(host.session, may_differ="session" not in sweep.place))


def _begin(folder: SweepFolder, sweep: Sweep, host: Settings) -> tuple[psutil.Process, Settings]:
    try:
        sweep.write(folder)
        Study.prepare(folder)
        folder.clear_ending()
        folder.queue.write({})
        folder.log.touch()
    except OSError as error:
        raise InputError(f"--log: cannot write to {folder.path}: {error.strerror}") from None
    argv = (*(["nohup"] if host.mode == "nohup" else []), *PYTHON, "-m", "launch.sweeps.process", str(folder.path))
    spec = ProcessSpec("monitor", argv, {}, folder.log)  # A monitor gets its window to draw in.
    try:
        scheduler = psutil.Process(backend_for(Run(host, uuid.uuid4().hex, {})).start(spec))
    except SessionTaken:  # Another launch was quicker.
        return _begin(folder, sweep, _host(sweep))
    except (OSError, psutil.NoSuchProcess) as error:
        raise RunFailed(f"The scheduler could not be started: {error}") from None
    if not wait_until(lambda: folder.scheduler_lock.holder() or not is_alive(scheduler), 120):
        scheduler.kill()
    if not folder.scheduler_lock.holder():
        folder.end(Ending("failed", f"The scheduler did not start:\n{last_lines(folder.log, 20)}"))
    return scheduler, host


def _follow(folder: SweepFolder, scheduler: psutil.Process, host: Settings, stop: StopSignal, wait: bool) -> int:
    observer = Observer(folder)
    earlier = {trial.number for trial in observer.trials() if trial.state in ("finished", "pruned")}

    def has_trained(status: SweepStatus) -> bool:
        return any(t.state in ("running", "finished", "pruned") and t.number not in earlier for t in status.trials)

    if wait:
        watch(observer, scheduler, stop, until=lambda _: False)
    elif (status := watch(observer, scheduler, stop, until=has_trained)) is not None:
        say_how_to_watch(status, host.session if host.mode == "tmux" else None)
        return 0
    if stop.received_at:
        err.print("Saving and stopping…")
        shut_down(folder, Ending("stopped", f"the launcher received {stop.name}"))
    return report_ending(observer.status())
