"""Where the workers' time goes, and which flags would save the most of it."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from worker.common.flags import long_flag
from worker.run.state import TimeSpent
from worker.settings import Settings

_SHOWN_AS = {"environment": "simulator", "acting": "acting", "learning": "learning"}
"""All else is waiting: for the servers, the learner, a core, or the rest of a round."""
_SPARE_CORES = 0.5
_AT_A_PRICE = ", but may learn less from each step"
_FULL_BATCH = 64
"""Beyond so many environments, a step's fixed costs hardly count."""


class Advice(NamedTuple):
    flags: str | None
    """None where only more hardware would help."""
    reason: str

    def __str__(self) -> str:
        return f"Try {self.flags}: {self.reason}." if self.flags else f"{self.reason[0].upper()}{self.reason[1:]}."


class TimeUse:
    def __init__(self, settings: Settings, workers: Sequence[TimeSpent]) -> None:
        self._settings, self._workers, self._first = settings, workers, max(workers, key=lambda each: each.cores)
        self._is_on_one_host = not (settings.hosts or (settings.nodes or 1) > 1)
        self.shares = {shown: round(self._share(activity), 3) for activity, shown in _SHOWN_AS.items()}
        self.shares["waiting"] = round(max(0.0, 1 - sum(self.shares.values())), 3)

    @property
    def advice(self) -> Advice:
        """For the largest share. Waiting while another process learns counts as learning."""
        busiest = max(each.shares.get("learning", 0.0) for each in self._workers)
        for_learning = self._share("learner") + min(self._share("round"), busiest - self._share("learning"))
        causes = {
            self._for_simulator: self.shares["simulator"],
            self._for_acting: self.shares["acting"],
            self._for_learning: self.shares["learning"] + for_learning,
            self._for_waiting: self.shares["waiting"] - for_learning,
        }
        return max(causes, key=causes.__getitem__)()

    def _share(self, activity: str) -> float:
        return fmean(each.shares.get(activity, 0.0) for each in self._workers)

    def _for_simulator(self) -> Advice:
        settings, stepping = self._settings, self._first.stepping
        asleep = 1 - self.shares["waiting"] - fmean(each.awake for each in self._workers)
        if asleep < self.shares["simulator"] / 2:
            return self._more_cores("the simulator")
        if stepping == "in turn" and settings.num_envs > 1:
            return Advice("--env-processes --no-lockstep", "the environments wait, one after another")
        if stepping == "in processes" and settings.lockstep:
            return Advice("--no-lockstep", "each step waits for the slowest environment")
        if self._first.idle_cores < _SPARE_CORES:
            return self._more_cores("the simulator")
        more = f"--num-envs {2 * settings.num_envs}" if stepping == "in processes" else f"-w {2 * settings.num_workers}"
        return Advice(more, "the simulator waits, and cores are idle")

    def _for_acting(self) -> Advice:
        settings = self._settings
        if max(branch := settings.options.get("branch", (1,))) > 1 and len(branch) > 1 and not self._spare_cores:
            return Advice(f"--branch {branch[0]}", "a shorter plan is quicker, but may choose worse")
        return self._less("simulations", "a smaller search is quicker") or self._larger_batches("acting")

    def _for_learning(self) -> Advice:
        if self._share("learner") > self._share("learning"):
            if not (size := 2 * self._settings.options.get("batch_size", 0)):
                return Advice(None, "the workers wait for the learner")
            return Advice(
                f"--batch-size {size}",
                f"the workers wait for the learner, which is quicker in larger batches{_AT_A_PRICE}",
            )
        fewer = "fewer updates are quicker"
        if self._settings.options.get("serial_updates"):
            return self._less("replay_ratio", fewer) or Advice(None, "updates are made one at a time")
        if self._share("round"):
            return (
                self._less("update_epochs", fewer) or self._less("train_steps", fewer) or self._more_cores("learning")
            )
        return (not self._spare_cores and self._less("replay_ratio", fewer)) or self._larger_batches("learning")

    def _for_waiting(self) -> Advice:
        settings = self._settings
        is_crowded = 0 < self._first.cores < settings.num_workers and self._first.idle_cores < _SPARE_CORES
        if is_crowded and self._is_on_one_host:
            return Advice(f"-w {self._first.cores}", "the workers outnumber the cores")
        if self._share("round") > self._share("servers"):
            return self._for_rounds()
        if settings.num_ps:
            flags = "-ps 0" if self._is_on_one_host else f"-ps {2 * settings.num_ps}"
            return Advice(flags, "the workers wait for the servers")
        return Advice(f"--num-envs {2 * settings.num_envs}", "fewer and larger updates cost less to apply")

    def _for_rounds(self) -> Advice:
        settings = self._settings
        if not (steps := settings.options.get("rollout_steps")):
            return Advice(f"--num-envs {2 * settings.num_envs}", "the workers wait between small jobs")
        is_simulating = self.shares["simulator"] > self.shares["acting"] + self.shares["learning"]
        if is_simulating and settings.lockstep and settings.num_workers > 1:
            return Advice("--no-lockstep", "each round waits for the slowest worker")
        return Advice(f"--rollout-steps {2 * steps}", f"longer rounds leave fewer pauses{_AT_A_PRICE}")

    @property
    def _spare_cores(self) -> int:
        unused = self._first.cores - self._settings.num_workers if self._is_on_one_host else 0
        return max(0, min(unused, int(self._first.idle_cores + 1 - _SPARE_CORES)))

    def _more_cores(self, work: str) -> Advice:
        if self._spare_cores:
            return Advice(
                f"-w {self._settings.num_workers + self._spare_cores}", f"cores are idle, and {work} needs them"
            )
        return Advice(None, f"no core is free, so {work} gains only from more of them, as with --hosts")

    def _larger_batches(self, work: str) -> Advice:
        if self._spare_cores or self._settings.num_envs >= _FULL_BATCH:
            return self._more_cores(work)
        count = min(4 * self._settings.num_envs, _FULL_BATCH)
        return Advice(f"--num-envs {count}", f"larger batches make {work} quicker{_AT_A_PRICE}")

    def _less(self, option: str, gain: str) -> Advice | None:
        value = self._settings.options.get(option, 0)
        half = value // 2 if isinstance(value, int) else value / 2
        return Advice(f"{long_flag(option)} {half:g}", gain + _AT_A_PRICE) if half else None
