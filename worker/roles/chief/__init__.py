"""chief: fill the servers, write checkpoints, drive round-based algorithms, and end the run."""

from worker.algorithms.base import Learner, algorithm_class
from worker.roles.chief.base import Chief
from worker.roles.chief.rounds import RoundsChief
from worker.run.folder import RunFolder
from worker.run.heartbeat import Heartbeat


def run(folder: RunFolder, name: str, heartbeat: Heartbeat) -> None:
    is_learner = issubclass(algorithm_class(folder.read_run().settings), Learner)
    (Chief if is_learner else RoundsChief)(folder, heartbeat).run()
