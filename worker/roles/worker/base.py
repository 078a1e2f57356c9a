"""What every kind of worker has: environments, the policy, and a client of the servers."""

import logging
import time
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import ClassVar, NamedTuple

from ps.messages import Metrics, Progress
from worker.accelerated.choice import accelerated
from worker.actor import Actor
from worker.algorithms.base import build_policy
from worker.algorithms.layout import layout_of
from worker.common.seeds import derive_seed
from worker.common.stopwatch import Stopwatch
from worker.envs.batch import EnvBatch
from worker.roles.worker.time_meter import TimeMeter
from worker.roles.worker.training_envs import TrainingEnvs
from worker.run.folder import RunFolder
from worker.run.heartbeat import Heartbeat
from worker.training.devices import beat_while_computing, own_device, seed_globals
from worker.training.servers import connect
from worker.training.vectors import flatten

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOG_LINES = 30


def episode_metrics(actor: Actor) -> Metrics:
    """Of the episodes that have ended since the last call."""
    metrics: Metrics = {"train/return": (sum(actor.scores), len(actor.scores))} if actor.scores else {}
    actor.scores.clear()
    return metrics | actor.envs.take_metrics()


class _Update(NamedTuple):
    """The training time that it came at, and where the worker stood when it learned of it."""

    seconds: float
    steps_taken: int
    noted_at: float


class Worker(ABC):
    main_activity: ClassVar[str] = "learning"
    """Its stopwatch charges that with the time which nothing else claims."""

    def __init__(self, folder: RunFolder, name: str, heartbeat: Heartbeat) -> None:
        self.run = folder.read_run()
        self.settings = settings = self.run.settings
        self.name = name
        self.is_connected = False
        self._heartbeat = heartbeat
        self._next_log_line = 0.0
        self._latest_update: _Update | None = None
        self._stopwatch = Stopwatch(self.main_activity)
        self._meter: TimeMeter | None = None
        self.training_envs = TrainingEnvs(folder, settings, self.beat)
        self._seed = derive_seed(settings.seed, name, folder.count_start(name))
        seed_globals(self._seed)

        self.device = own_device(settings)
        self.envs = self.make_envs("training")
        self.policy = accelerated(build_policy(self.envs.task, settings).to(self.device))
        self.vectors = flatten(self.policy)
        beat_while_computing(self.policy, self.beat)
        self.layout = layout_of(self.policy, self.vectors)
        self.client = connect(folder, self.run, self.layout, self.beat)

    @abstractmethod
    def work(self) -> None:
        """Until the run's limit is reached, or a call raises `Unavailable`."""

    def keeping_state(self) -> AbstractContextManager[None]:
        """Around all of its work."""
        return nullcontext()

    def make_envs(self, purpose: str) -> EnvBatch:
        settings = self.settings
        remote = settings.remotes[int(self.name.removeprefix("w-"))] if settings.remotes else None
        envs = self.training_envs.make(derive_seed(self._seed, purpose), remote)
        envs.stopwatch = self._stopwatch
        return envs

    def beat(self) -> None:
        if self._heartbeat.is_due:
            self._heartbeat.publish(**self._pending(), time_spent=self._meter and vars(self._meter.read()))
        if self._heartbeat.ending:
            raise SystemExit

    def pull(self) -> Progress:
        self.note(progress := self.client.pull(self.vectors, starts_clock=True))
        return progress

    def note(self, progress: Progress) -> None:
        """With each reply of the servers."""
        if not (self.is_connected and self._latest_update and self._latest_update.seconds == progress.seconds):
            self._latest_update = _Update(progress.seconds, self.training_envs.steps_taken, time.monotonic())
        if not self.is_connected:  # The wait for the servers to start says nothing of the run.
            self._meter = TimeMeter(self.envs, watches_host=self.name == "w-0")
        self.is_connected = True
        if time.monotonic() >= self._next_log_line:
            self._next_log_line = time.monotonic() + _SECONDS_BETWEEN_LOG_LINES
            log.info("Global step %s, update %s.", f"{progress.step:,}", f"{progress.updates:,}")

    def _pending(self) -> dict[str, float | None]:
        if not (self.is_connected and (update := self._latest_update)):
            return {"pending_since": None}
        steps, seconds = self.training_envs.steps_taken - update.steps_taken, time.monotonic() - update.noted_at
        return {"pending_since": update.seconds, "pending_steps": steps, "pending_seconds": seconds}
