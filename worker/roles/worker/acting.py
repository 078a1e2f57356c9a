"""The loop of a worker that only acts: take the newest weights, play a rollout, and hand it to the learner."""

import itertools

from ps.messages import Progress
from worker.actor import Actor
from worker.algorithms.actor_learner import ActorLearner
from worker.algorithms.base import algorithm_class
from worker.roles.worker.base import Worker, episode_metrics
from worker.run.folder import RunFolder
from worker.run.heartbeat import Heartbeat
from worker.training.rollout_queue import Delivery
from worker.training.servers import dial


class ActingWorker(Worker):
    main_activity = "acting"

    def __init__(self, folder: RunFolder, name: str, heartbeat: Heartbeat) -> None:
        super().__init__(folder, name, heartbeat)
        self._algorithm: ActorLearner = algorithm_class(self.settings)(self.policy)
        self._actor = Actor(self.envs, self.policy.encoder, self.device, self._stopwatch, self.beat)
        self._learner = dial(folder, self.run, ["learner"], self.beat)

    def work(self) -> None:
        """At the run's limit, the learner takes no more, and this waits for the ending."""
        self._learner.call("size", [()])  # Rollouts would go to waste while it is down.
        self._stopwatch.take()
        progress = self._pull()
        for count in itertools.count(1):
            self.training_envs.update_if_due()
            experience = self._algorithm.act(self._actor)
            self._actor.seen.clear()  # The learner keeps the statistics.
            metrics = episode_metrics(self._actor) | self._stopwatch.shares("time")
            delivery = Delivery(experience, progress.updates, metrics)
            if self.settings.num_workers > 1:
                self._ask("put", self.name, delivery)
                progress = self._pull()
            else:
                # It takes weights only between two updates, so that no race decides which, and a seed repeats a run.
                if count % self._algorithm.rollouts_per_update == 0:
                    self._ask("until_starved")
                    progress = self._pull()
                self._ask("put", self.name, delivery)

    def _pull(self) -> Progress:
        with self._stopwatch.timing("servers"):
            return self.pull()

    def _ask(self, method: str, *arguments: object) -> None:
        with self._stopwatch.timing("learner"):
            self._learner.call(method, [arguments])
