"""The synchronous loop: ask the chief for a job, take the current weights, and do it."""

from torch import Tensor

from ps.messages import Push
from worker.accelerated.choice import accelerated
from worker.algorithms.base import algorithm_class
from worker.algorithms.catalogue import built_in_options
from worker.algorithms.rounds import Rounds
from worker.roles.worker.base import Worker
from worker.run.folder import RunFolder
from worker.run.heartbeat import Heartbeat
from worker.training.devices import seed_globals
from worker.training.job_board import Ticket
from worker.training.servers import dial


class RoundsWorker(Worker):
    """It is the `JobContext` of the jobs that it does."""

    def __init__(self, folder: RunFolder, name: str, heartbeat: Heartbeat) -> None:
        super().__init__(folder, name, heartbeat)
        self._rounds: Rounds = accelerated(algorithm_class(self.settings)(self.policy, self.vectors))
        self._chief = dial(folder, self.run, ["chief"], self.beat)
        has_evaluator = "evaluator" in built_in_options(self.settings).processes()
        self._evaluator = dial(folder, self.run, ["evaluator"], self.beat) if has_evaluator else None
        self._ticket = Ticket("", 0)

    def work(self) -> None:
        finished = None
        while True:
            metrics = self.envs.take_metrics() | self._stopwatch.shares("time")
            with self._stopwatch.timing("round"):
                [(self._ticket, job)] = self._chief.call("exchange", [(self.name, finished, metrics)])
            if job.pulls:
                with self._stopwatch.timing("servers"):
                    self.pull()
                self.training_envs.update()  # Without delay, so that a round's jobs all have the same environments.
            seed_globals(job.seed)
            finished = self._ticket, self._rounds.work(job, self)

    def count(self, steps: int) -> None:
        self.client.push(Push({}, steps=steps), self.vectors)

    def infer(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        self.beat()
        if self._evaluator:
            return self._evaluator.call("infer", [(self._ticket.batch, inputs)])[0]
        return self.policy.infer_from_host(*inputs)
