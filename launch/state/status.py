"""What is true of a run now, read from its folder, the kernel's locks and Slurm."""

import math
import sys
from dataclasses import asdict, dataclass
from typing import Any

from launch.backends import slurm
from launch.state import presence
from launch.state.assignments import is_joined
from launch.state.processes import ProcessStatus, read_processes
from worker.common.files import last_lines
from worker.config.settings import Settings
from worker.run.folder import KILLED, Ending, RunFolder
from worker.run.scores import Score, best_first, read_scores
from worker.training.schedules import fraction_done


@dataclass(frozen=True)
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
    processes: list[ProcessStatus]
    tensorboard: str | None
    warnings: list[str]
    last_save_failed: bool
    job: slurm.Job | None = None
    """The batch job, when it is alive and the run's processes are not."""

    @property
    def is_live(self) -> bool:
        return self.state in ("starting", "running")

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
        plain = ("state", "reason", "step", "seconds", "steps_per_second", "checkpoint_step", "skipped_gradients")
        return {name: getattr(self, name) for name in plain} | {
            "max_step": self.settings.max_step,
            "latest_score": _json_score(self.scores[-1:]),
            "best_score": _json_score(best_first(self.scores)),
            "tensorboard": self.tensorboard,
            "warnings": self.warnings,
            "processes": [asdict(process) for process in self.processes],
        }


def _json_score(scores: list[Score]) -> float | None:
    return scores[0].reward if scores and math.isfinite(scores[0].reward) else None


def read_status(folder: RunFolder) -> Status:
    settings = folder.read_run().settings
    # Life before the ending: a process that left on purpose has then surely written why.
    is_launching = folder.launch_lock.holder() is not None
    is_live = presence.is_live(folder)
    job = None if is_live else slurm.live_job(folder)
    ending = folder.ending()
    records = {name: folder.record(name).read() for name in ("chief", "test", "tb")}
    supervision, progress, steps = (folder.supervision.read(), folder.progress.read(), folder.checkpoint_steps())

    is_trained_out = ending is not None and ending.state == "finished"
    has_trained = is_trained_out or any(record.get("has_trained") for record in (supervision, records["chief"]))
    reason: str | None
    if job and (job.is_waiting or not ending):
        state, reason = "starting", str(job)
    elif is_live or is_launching or job:
        state, reason = "running" if has_trained else "starting", _activity(folder, ending)
    elif ending and folder.is_over():
        state, reason = ending.state, ending.reason
    else:
        state, reason = KILLED.state, _why_the_job_never_began(folder, settings) or KILLED.reason

    absent = "starting" if state == "starting" else "exited" if ending else "dead"
    processes = read_processes(folder, settings, supervision, is_live, absent)
    up = {process.name for process in processes if process.state == "running"}

    warnings = [r[key] for r in records.values() for key in ("restore_warning", "save_warning", "notice") if r.get(key)]
    warnings += _host_warnings(folder, processes) if is_live and not ending else []
    if is_live and processes[0].state in ("dead", "frozen"):
        warnings.append(f"The monitor is {processes[0].state}, so nothing restarts. `launch resume` brings it back.")
    if supervision.get("processes", {}).get("tb", {}).get("given_up"):
        warnings.append("TensorBoard keeps failing and is off. See `launch logs tb`.")
    if progress.get("skipped"):
        warnings.append(f"{progress['skipped']:,} gradients were not finite, and were dropped.")

    return Status(
        folder=folder,
        settings=settings,
        state=state,
        reason=reason,
        step=progress.get("step", steps[-1] if steps else 0),
        seconds=progress.get("seconds", 0.0),
        steps_per_second=records["chief"].get("steps_per_second", 0.0) if "chief" in up else 0.0,
        checkpoint_step=steps[-1] if steps else None,
        skipped_gradients=progress.get("skipped", 0),
        scores=read_scores(folder.scores),
        processes=processes,
        tensorboard=records["tb"].get("url") if "tb" in up else None,
        warnings=warnings,
        last_save_failed=bool(records["chief"].get("save_warning")),
        job=job,
    )


def _activity(folder: RunFolder, ending: Ending | None) -> str | None:
    if ending is None:
        return None
    return "shutting down" if folder.is_over() else f"checkpoints left to score: {len(folder.unscored_steps())}"


def _why_the_job_never_began(folder: RunFolder, settings: Settings) -> str | None:
    if settings.mode != "slurm" or "lease" in folder.home.read():
        return None
    job = slurm.submitted_job(folder)
    summary = f"{job or 'The Slurm job is over'}, and the run never began"
    if not (job and job.nodes):
        return f"{summary}."
    said = last_lines(folder.log(settings.session, "job"), 5)
    return f"{summary} on {job.nodes}. Every node needs {folder.path} and {sys.executable}.\n{said}".strip()


def _host_warnings(folder: RunFolder, processes: list[ProcessStatus]) -> list[str]:
    lost = dict.fromkeys(str(process.host) for process in processes if process.state == "lost")
    warnings = [f"Lost, and being tried again: {', '.join(lost)}."] if lost else []
    failed = [agent for agent in filter(is_joined, folder.agents()) if folder.record(agent).read().get("error")]
    return warnings + [f"Joined workers failed and left. See `launch logs {agent}`." for agent in failed[-1:]]
