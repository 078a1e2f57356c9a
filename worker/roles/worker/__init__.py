"""w-N: learn alongside the other workers, act for the learner, or do the jobs that the chief hands out."""

import itertools
import logging
import time
from collections.abc import Callable

from ps.messages import Unavailable
from worker.algorithms.actor_learner import ActorLearner
from worker.algorithms.base import Learner
from worker.algorithms.cloning import class_that_trains
from worker.algorithms.off_policy import OffPolicyLearner
from worker.algorithms.rounds import Rounds
from worker.roles.worker.acting import ActingWorker
from worker.roles.worker.base import Worker
from worker.roles.worker.learning import LearningWorker
from worker.roles.worker.replaying import ReplayingWorker
from worker.roles.worker.rounds import RoundsWorker
from worker.run.folder import RunFolder
from worker.run.heartbeat import Heartbeat

log = logging.getLogger(__name__)

_KINDS: dict[type, Callable[[RunFolder, str, Heartbeat], Worker]] = {
    OffPolicyLearner: ReplayingWorker,
    Learner: LearningWorker,
    ActorLearner: ActingWorker,
    Rounds: RoundsWorker,
}


def run(folder: RunFolder, name: str, heartbeat: Heartbeat) -> None:
    algorithm = class_that_trains(folder.read_run().settings)
    worker = next(kind for base, kind in _KINDS.items() if issubclass(algorithm, base))(folder, name, heartbeat)
    with worker.keeping_state():
        heartbeat.publish(ready=True)
        _work(worker)


def _work(worker: Worker) -> None:
    for attempt in itertools.count():
        try:
            worker.work()
        except Unavailable as error:
            if worker.is_connected:
                log.warning("Waiting for the servers: %s", error)
            worker.is_connected = False
        time.sleep(min(0.02 * (attempt + 1), 0.25))  # At the start, the chief is about to load the servers.
        worker.beat()
