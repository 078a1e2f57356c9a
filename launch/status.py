"""What is true of a run now, read from its folder and the kernel's locks."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from launch.processes.plan import process_names
from launch.processes.signalling import find, is_frozen
from worker.run_folder import KILLED, Ending, RunFolder
from worker.schedules import fraction_done
from worker.scores import Score, best_first, read_scores
from worker.settings import Settings


@dataclass(frozen=True)
class ProcessStatus:
    name: str
    pid: int | None
    state: str
    """starting, running, frozen, dead or exited."""
    restarts: int
    cpu: float
    memory: int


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
    # Locks before the ending: a process that left on purpose has then surely written why.
    is_launching = folder.launch_lock.holder() is not None
    live = folder.live_processes()
    ending = folder.ending()
    records = {name: folder.record(name).read() for name in process_names(settings)}
    facts = {name: record if record.get("pid") == live.get(name) else {} for name, record in records.items()}
    supervision, progress, steps = (folder.supervision.read(), folder.progress.read(), folder.checkpoint_steps())

    is_trained_out = ending is not None and ending.state == "finished"
    has_trained = is_trained_out or any(record.get("has_trained") for record in (supervision, records["chief"]))
    if live or is_launching:
        state, reason = "running" if has_trained else "starting", _activity(folder, ending)
    elif ending and folder.is_over():
        state, reason = ending.state, ending.reason
    else:
        state, reason = (KILLED.state, KILLED.reason)

    processes = []
    for name in records:
        seen = supervision.get("processes", {}).get(name, {})
        load = seen if name in live and "monitor" in live else {}
        own_state = _process_state(
            live.get(name), facts[name], bool(ending or seen.get("given_up")), has_trained or not live
        )
        processes.append(
            ProcessStatus(
                name, live.get(name), own_state, seen.get("restarts", 0), load.get("cpu", 0.0), load.get("memory", 0)
            )
        )

    warnings = [r[key] for r in records.values() for key in ("restore_warning", "save_warning") if r.get(key)]
    if live and processes[0].state in ("dead", "frozen"):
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
        steps_per_second=facts["chief"].get("steps_per_second", 0.0),
        checkpoint_step=steps[-1] if steps else None,
        skipped_gradients=progress.get("skipped", 0),
        scores=read_scores(folder.scores),
        processes=processes,
        tensorboard=facts.get("tb", {}).get("url"),
        warnings=warnings,
        last_save_failed=bool(records["chief"].get("save_warning")),
    )


def _activity(folder: RunFolder, ending: Ending | None) -> str | None:
    if ending is None:
        return None
    return "shutting down" if folder.is_over() else f"checkpoints left to score: {len(folder.unscored_steps())}"


def _process_state(pid: int | None, facts: dict[str, Any], may_exit: bool, has_begun: bool) -> str:
    if process := find(pid):
        return "frozen" if is_frozen(process) else "running" if facts.get("ready") else "starting"
    return "exited" if may_exit else "dead" if has_begun else "starting"
