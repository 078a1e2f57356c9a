"""The off-policy loop: the updates that one rollout has earned are made while the environments play the next."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext

import torch

from ps.messages import Metrics
from worker.algorithms.off_policy import OffPolicyLearner
from worker.roles.worker.learning import LearningWorker
from worker.run.folder import RunFolder
from worker.run.heartbeat import Heartbeat
from worker.training.turns import Turns
from worker.training.vectors import changes_since


class ReplayingWorker(LearningWorker):
    """The updates get the second thread, since many simulators work only in the thread that made them.

    Both threads meet after every step, so a seed gives the same run however long a step takes.
    """

    _learner: OffPolicyLearner

    def __init__(self, folder: RunFolder, name: str, heartbeat: Heartbeat) -> None:
        super().__init__(folder, name, heartbeat)
        self._thread = ThreadPoolExecutor(
            1, "updates", initializer=torch.set_num_threads, initargs=(torch.get_num_threads(),)
        )
        self._failure: BaseException | None = None
        takes_turns = self._learner.options.serial_updates and self.settings.num_workers > 1
        self._turns = Turns(folder.update_turns.open("ab"), 0, self.beat) if takes_turns else None

    def _advance(self) -> None:
        learner = self._learner
        if learner.updates_in_each_rollout < self.settings.update_freq:
            return super()._advance()
        learner.actor.meanwhile = self._updating
        try:
            learner.gather(self._progress)
        finally:
            learner.actor.meanwhile = nullcontext
        failure, self._failure = self._failure, None
        if failure:  # Only now, since a gap in a rollout would corrupt the transitions that span it.
            raise failure

    @contextmanager
    def _updating(self) -> Iterator[None]:
        settings, learner = self.settings, self._learner
        share = math.ceil(learner.updates_in_each_rollout / settings.update_freq / settings.t_max)
        pushes = min(share, int(learner.replays_due / settings.update_freq))
        if self._failure or not pushes:
            yield
            return
        torch.clear_autocast_cache()  # Acting's copies of the weights have no gradient, and are about to be stale.
        updates = self._thread.submit(self._push_several, pushes, self._measurements())
        try:
            yield
        finally:
            with self._stopwatch.timing("learning"):
                wait([updates])
        self._failure = updates.exception()

    def _push_several(self, count: int, measurements: Metrics) -> None:
        with self._with_newest_weights(self._turns) if self._turns else nullcontext():
            for index in range(count):
                if not self._is_at_limit():
                    self._send(self._next_push(), {} if index else measurements)

    @contextmanager
    def _with_newest_weights(self, turns: Turns) -> Iterator[None]:
        with turns.own():
            unsent = changes_since(self._pulled, self.vectors)
            self._take_up(self.pull())
            for name, change in unsent.items():
                self.vectors[name] += change
            yield
