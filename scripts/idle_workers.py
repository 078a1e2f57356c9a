"""Stand-ins for all of a run's workers, for overheads.py. Each holds its lock and beats until the run ends."""

import os
import sys
import time

from worker.run.folder import RunFolder
from worker.run.heartbeat import Heartbeat

_SECONDS_BETWEEN_BEATS = 5


def stand_in(folder: RunFolder, name: str) -> None:
    os.setsid()
    folder.lock(name).acquire()
    heartbeat = Heartbeat(folder, name)
    while not heartbeat.ending:
        heartbeat.publish(ready=True)
        time.sleep(_SECONDS_BETWEEN_BEATS)


if __name__ == "__main__":
    run = RunFolder(sys.argv[1])
    names = [f"w-{index}" for index in range(run.read_run().settings.num_workers)]
    for worker in names:
        if not os.fork():
            stand_in(run, worker)
            sys.exit()
    while not run.live_processes().keys() >= set(names):
        time.sleep(0.5)
