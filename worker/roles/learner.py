"""learner: batch the workers' rollouts, and push each gradient to the servers, where workers find the weights."""

import logging

import torch

from ps.messages import Metrics, Progress, Push, Unavailable, merge_metrics
from worker.accelerated.choice import accelerated
from worker.algorithms.actor_learner import ActorLearner
from worker.algorithms.base import algorithm_class, build_policy, update_rules_of
from worker.algorithms.layout import layout_of
from worker.common.seeds import derive_seed
from worker.common.stopwatch import Stopwatch
from worker.envs.batch import task_of
from worker.roles.keeper import StateKeeper
from worker.run.folder import RunFolder
from worker.run.heartbeat import INTERVAL, Heartbeat
from worker.settings import Settings
from worker.training.devices import beat_while_computing, own_device, seed_globals
from worker.training.optimiser import Optimiser, flat_gradient
from worker.training.rollout_queue import Delivery, RolloutQueue
from worker.training.schedules import is_at_limit
from worker.training.servers import connect, serve
from worker.training.vectors import changes_since, copy_of_buffers, flatten

log = logging.getLogger(__name__)

_BATCHES_IN_THE_QUEUE = 2
"""One more would only add lag."""


def run(folder: RunFolder, name: str, heartbeat: Heartbeat) -> None:
    learner = CentralLearner(folder, name, heartbeat)
    with learner.keeper.keeping():
        heartbeat.publish(ready=True)
        _learn(learner, heartbeat)


def _learn(learner: "CentralLearner", heartbeat: Heartbeat) -> None:
    while True:
        try:
            learner.learn()
        except Unavailable as error:
            if learner.is_connected:
                log.warning("Waiting for the servers: %s", error)
            learner.is_connected = False
        heartbeat.rest()
        learner.beat()


class CentralLearner:
    """The servers hold the weights, so its death loses little but the rollouts in its queue."""

    def __init__(self, folder: RunFolder, name: str, heartbeat: Heartbeat) -> None:
        run = folder.read_run()
        self.settings = settings = run.settings
        self.is_connected = False
        self._heartbeat = heartbeat
        seed_globals(derive_seed(settings.seed, name, folder.count_start(name)))
        self._policy = accelerated(build_policy(task_of(settings), settings).to(self._device(settings, folder)))
        self._vectors = flatten(self._policy)
        beat_while_computing(self._policy, self.beat)
        self._algorithm: ActorLearner = algorithm_class(settings)(self._policy)
        self._optimiser = Optimiser(settings, update_rules_of(self._policy), self._vectors)
        self.keeper = StateKeeper(folder, name, heartbeat, settings, self._optimiser.local)
        self._stopwatch = Stopwatch("learning")
        self._client = connect(folder, run, layout_of(self._policy, self._vectors), self.beat)
        self._queue = RolloutQueue(_BATCHES_IN_THE_QUEUE * self._algorithm.rollouts_per_update)
        serve(folder, name, heartbeat, self._queue)

    def learn(self) -> None:
        """Until the run's limit is reached, or a call raises `Unavailable`."""
        progress = self._client.pull(self._vectors)
        self.is_connected = True
        self._stopwatch.take()
        while not is_at_limit(self.settings, progress.step, progress.seconds):
            self.beat()
            with self._stopwatch.timing("waiting"):
                batch = self._queue.take(self._algorithm.rollouts_per_update, INTERVAL)
            if batch:
                push = self._push_for(batch, progress)
                with self._stopwatch.timing("servers"):
                    progress = self._client.push(push, self._vectors)
                self.keeper.after_update()

    def beat(self) -> None:
        self._heartbeat.beat()
        if self._heartbeat.ending:
            raise SystemExit

    def _push_for(self, batch: list[Delivery], progress: Progress) -> Push:
        before = copy_of_buffers(self._vectors)
        update = self._algorithm.learn([delivery.experience for delivery in batch])
        changes = changes_since(before, self._vectors)
        metrics = self._metrics(batch, progress) | {name: (value, 1) for name, value in update.scalars().items()}
        if update.loss is None:
            return Push(changes, steps=update.steps, metrics=metrics)
        update.loss.backward()
        return self._optimiser.push(flat_gradient(self._policy), changes, update.steps, metrics, progress)

    def _metrics(self, batch: list[Delivery], progress: Progress) -> Metrics:
        metrics: Metrics = {"train/queued_rollouts": (self._queue.size(), 1)} | self._stopwatch.shares("learner_time")
        for delivery in batch:
            # After the servers have gone back to a checkpoint, a rollout may come from later weights.
            lag = abs(progress.updates - delivery.updates)
            merge_metrics(metrics, delivery.metrics | {"train/policy_lag": (lag, 1)})
        return metrics

    def _device(self, settings: Settings, folder: RunFolder) -> torch.device:
        """When its host is lost, the learner moves to another, and those of the workers need no GPU."""
        if settings.gpu and folder.supervision.read().has_trained and not torch.cuda.is_available():
            self._heartbeat.publish(notice="The learner has restarted on a host without a GPU, and uses its CPU.")
            return torch.device("cpu")
        return own_device(settings)
