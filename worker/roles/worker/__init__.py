"""w-N: learn alongside the other workers, or do the jobs that the chief hands out."""

import logging
import time

from ps.messages import Unavailable
from worker.algorithms.base import Learner, algorithm_class
from worker.roles.worker.learning import LearningWorker
from worker.roles.worker.rounds import RoundsWorker
from worker.run.folder import RunFolder
from worker.run.heartbeat import Heartbeat

log = logging.getLogger(__name__)


def run(folder: RunFolder, name: str, heartbeat: Heartbeat) -> None:
    is_learner = issubclass(algorithm_class(folder.read_run().settings), Learner)
    worker = (LearningWorker if is_learner else RoundsWorker)(folder, name, heartbeat)
    heartbeat.publish(ready=True)
    while True:
        try:
            worker.work()
        except Unavailable as error:
            if worker.is_connected:
                log.warning("Waiting for the servers: %s", error)
            worker.is_connected = False
        time.sleep(0.25)
        worker.beat()
