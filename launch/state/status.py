"""What is true of a run now, read from its folder, the kernel's locks and Slurm."""

import contextlib
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from launch.backends.base import Job
from launch.backends.modes import backend_for, live_job
from launch.backends.plan import ONLOOKERS
from launch.state import presence
from launch.state.processes import ProcessStatus, read_processes
from launch.state.time_use import TimeUse
from worker.common.errors import InputError
from worker.run.folder import RunFolder, is_joined
from worker.run.scores import Score, read_scoreboard
from worker.run.secrets import read_secret
from worker.run.state import KILLED, Ending, ProcessFacts, TimeSpent, TrainingProgress
from worker.run.upkeep import upkeep_warnings
from worker.settings import Settings
from worker.training.schedules import fraction_done

_IN_JSON = ["state", "reason", "step", "seconds", "steps_per_second", "checkpoint_step", "skipped_gradients"]
_IN_JSON += ["max_step", "latest_score", "best_score", "tensorboard", "warnings", "transport"]
_IN_JSON += ["training_return", "training_success_rate", "time_shares", "speed_flags", "speed_advice"]
_SECONDS_OF_A_SLOW_UPDATE = 2.0
_SECONDS_WORTH_ADVICE = 60.0
"""A run that has ended after less was quick enough."""


@dataclass(frozen=True, repr=False)
class Status:
    folder: RunFolder
    settings: Settings
    state: str
    """starting or running while any process lives, and then finished, stopped or failed."""
    reason: str | None
    step: int
    seconds: float
    steps_per_second: float
    checkpoint_step: int | None
    skipped_gradients: int
    scores: list[Score]
    best: Score | None
    processes: list[ProcessStatus]
    tensorboard: str | None
    warnings: list[str]
    last_save_failed: bool
    training_return: float | None = None
    """Like its success rate, over the latest 100 episodes or so."""
    training_success_rate: float | None = None
    time_shares: dict[str, float] | None = None
    """Of the workers' recent time: in the simulator, acting, learning and waiting."""
    speed_flags: str | None = None
    """Those that would save the most of it."""
    speed_advice: str | None = None
    transport: str | None = None
    """None before the servers are up, and for a run that makes no calls."""
    job: Job | None = None
    """The batch job, when it is alive and the run's processes are not."""
    is_rolled_back: bool = False
    """The run never made an update, and the folder again holds the one that it was to replace."""

    @property
    def max_step(self) -> int:
        return self.settings.max_step

    @property
    def latest_score(self) -> float | None:
        return _finite(self.scores[-1] if self.scores else None)

    @property
    def best_score(self) -> float | None:
        return _finite(self.best)

    @property
    def is_live(self) -> bool:
        return self.state in ("starting", "running")

    @property
    def ready(self) -> int:
        """How many of the processes have nothing left to start."""
        return sum(process.state in ("running", "exited", "lost") for process in self.processes)

    @property
    def fraction_done(self) -> float:
        return fraction_done(self.settings, self.step, self.seconds)

    @property
    def seconds_left(self) -> float | None:
        settings, estimates = self.settings, []
        if settings.max_step and self.steps_per_second:
            estimates.append((settings.max_step - self.step) / self.steps_per_second)
        if settings.max_time and self.is_live:
            estimates.append(settings.max_time - self.seconds)
        return max(0.0, min(estimates)) if estimates else None

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _IN_JSON} | {"processes": list(map(asdict, self.processes))}

    def __repr__(self) -> str:
        names = (name for name in _IN_JSON if name != "tensorboard")  # A notebook would store its secret.
        return f"Status({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"


def _finite(score: Score | None) -> float | None:
    return score.value if score and math.isfinite(score.value) else None


def read_status(folder: RunFolder) -> Status:
    settings = folder.read_run().settings
    # Life before the ending: a process that left on purpose has then surely written why.
    is_launching = folder.launch_lock.holder() is not None
    is_live = presence.is_live(folder)
    job = None if is_live else live_job(folder)
    ending = folder.ending()
    records = {name: folder.record(name).read() for name in ("chief", "learner", "test", "tb", "track", "ps-0")}
    supervision, steps, board = folder.supervision.read(), folder.checkpoint_steps(), read_scoreboard(folder)
    progress = folder.progress.find() or TrainingProgress(step=max(steps, default=0))

    is_trained_out = ending is not None and ending.state == "finished"
    has_trained = is_trained_out or supervision.has_trained or records["chief"].has_trained
    reason: str | None
    if job and (job.is_waiting or not ending):
        state, reason = "starting", str(job)
    elif is_live or is_launching or job:
        state, reason = "running" if has_trained else "starting", _activity(folder, ending, records["chief"])
    elif ending and folder.is_over():
        state, reason = ending.state, ending.reason
    else:
        never_began = None if folder.home.read().host else backend_for(settings).why_it_never_began(folder)
        state, reason = KILLED.state, never_began or KILLED.reason

    absent = "starting" if state == "starting" else "exited" if ending else "dead"
    processes = read_processes(folder, settings, supervision, is_live, absent)
    up = {process.name for process in processes if process.state == "running"}
    workers = {each.name: folder.record(each.name).read() for each in processes if each.name.startswith("w-")}
    running = [facts for name, facts in workers.items() if name in up]
    pending_steps, pending_seconds = (0, 0.0) if ending or reason else pending_work(running, progress)
    spent = [TimeSpent(**facts.time_spent) for facts in running or workers.values() if facts.time_spent]
    time_use = TimeUse(settings, spent) if spent else None
    advice = time_use.advice if time_use and (not ending or progress.seconds >= _SECONDS_WORTH_ADVICE) else None
    if pending_steps:
        which = "next" if has_trained else "first"
        reason = f"{pending_steps:,} steps in {pending_seconds:,.0f} s towards the {which} update"

    warnings = [text for facts in records.values() for text in facts.warnings]
    warnings += filter(None, [board.warning, folder.rollback.read().reason])
    warnings += upkeep_warnings(folder, settings.num_workers, [process.name for process in processes])
    if (fault := folder.env_fault.read().text) and fault not in (reason or ""):
        warnings.append(f"The environment's latest fault cost a restart. {fault}")
    warnings += _host_warnings(folder, processes) if is_live and not ending else []
    if is_live and processes[0].state in ("dead", "frozen"):
        warnings.append(f"The monitor is {processes[0].state}, so nothing restarts. `launch resume` brings it back.")
    for name, title in ONLOOKERS.items():
        if supervision.of(name).given_up:
            warnings.append(f"{title} keeps failing and is off. See `launch logs {name}`.")
    if progress.skipped:
        warnings.append(f"{progress.skipped:,} gradients were not finite, and were dropped.")

    return Status(
        folder=folder,
        settings=settings,
        state=state,
        reason=reason,
        step=progress.step,
        seconds=progress.seconds + pending_seconds,
        steps_per_second=records["chief"].steps_per_second if "chief" in up else 0.0,
        checkpoint_step=steps[-1] if steps else None,
        training_return=records["chief"].training_return,
        training_success_rate=records["chief"].training_success_rate,
        time_shares=time_use.shares if time_use else None,
        speed_flags=advice.flags if advice else None,
        speed_advice=str(advice) if advice else None,
        skipped_gradients=progress.skipped,
        scores=board.rows,
        best=board.best_once_trained(steps),
        processes=processes,
        tensorboard=_tensorboard_address(folder, records["tb"].url) if "tb" in up else None,
        warnings=warnings,
        last_save_failed=bool(records["chief"].save_warning),
        transport=next(filter(None, (records[name].transport for name in _servers(settings))), None),
        job=job,
    )


def _tensorboard_address(folder: RunFolder, url: str | None) -> str | None:
    """None for anyone but the run's owner, who alone can read the secret."""
    with contextlib.suppress(InputError, ValueError):
        return url and f"{url}{read_secret(folder.tensorboard_secret)['secret']}/"
    return None


def _servers(settings: Settings) -> list[str]:
    """Those that may answer calls. A record of another may be left from before a resume."""
    return ["ps-0"] if settings.num_ps else ["chief", "learner"]


def pending_work(workers: Iterable[ProcessFacts], progress: TrainingProgress) -> tuple[int, float]:
    """The workers' steps and the time since the latest update, if that is long ago."""
    working = [facts for facts in workers if facts.pending_since == progress.seconds and facts.pending_steps]
    seconds = max((facts.pending_seconds for facts in working), default=0.0)
    return (sum(facts.pending_steps for facts in working), seconds) if seconds > _SECONDS_OF_A_SLOW_UPDATE else (0, 0.0)


def _activity(folder: RunFolder, ending: Ending | None, chief: ProcessFacts) -> str | None:
    if ending is None and not chief.is_finishing:
        return None
    return "shutting down" if folder.is_over() else f"checkpoints left to score: {len(folder.unscored_steps())}"


def _host_warnings(folder: RunFolder, processes: list[ProcessStatus]) -> list[str]:
    lost = dict.fromkeys(str(process.host) for process in processes if process.state == "lost")
    warnings = [f"Lost, and being tried again: {', '.join(lost)}."] if lost else []
    failed = [agent for agent in filter(is_joined, folder.agents()) if folder.record(agent).read().error]
    return warnings + [f"Joined workers failed and left. See `launch logs {agent}`." for agent in failed[-1:]]
