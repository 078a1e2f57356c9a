"""Throw seeded random faults at one live run, and check that it finishes, learns and cleans up."""

import argparse
import os
import random
import signal
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass

import psutil
from runs import LAUNCH, launch, temporary_folder, wait_for

from launch.state.status import Status, read_status
from worker.run.folder import RunFolder

INTERVAL = 5.0
RECOVERY_AFTER_A_KILL = 15.0
LEARNED = 5.0
FLAGS = (
    f"--preset collect-fast -w 2 -ps 2 --num-envs 256 --max-time 0 --lr-schedule constant -lr 0.01 --eval-freq 1e5 "
    f"--eval-num 250 --eval-branch 4 --checkpoint-interval {INTERVAL} --max-restarts 50 --tb-port 0"
).split()
NAMES = ("monitor", "chief", "ps-0", "ps-1", "w-0", "w-1", "test", "tb")


@dataclass(frozen=True)
class Fault:
    name: str
    signal: signal.Signals
    moment: str
    """training, saving, or starting: once more while its replacement starts."""


class Chaos:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.seconds = 0.0
        self.worst_loss = 0.0
        self.recoveries: list[tuple[Fault, float]] = []

    def observe(self, status: Status) -> None:
        """The training clock is part of a checkpoint, so a rollback turns it back by the time lost."""
        self.worst_loss = max(self.worst_loss, self.seconds - status.seconds)
        self.seconds = status.seconds

    def strike(self, fault: Fault) -> int:
        while (pid := self.folder.lock(fault.name).holder()) is None:
            time.sleep(0.01)
        os.kill(pid, fault.signal)
        return pid

    def inflict(self, fault: Fault) -> None:
        if fault.moment == "saving":
            while not self.folder.record("chief").read().saving:
                time.sleep(0.0005)
        self.observe(read_status(self.folder))
        pid = self.strike(fault)
        if fault.moment == "starting":
            while self.folder.lock(fault.name).holder() in (pid, None):
                time.sleep(0.01)
            pid = self.strike(fault)
        struck_at = time.monotonic()
        if fault.name == "monitor":
            wait_for(self.folder, lambda status: status.processes[0].state in ("dead", "frozen"))
            launch("resume", self.folder.path)
        self.await_training(pid)
        self.recoveries.append((fault, time.monotonic() - struck_at))
        print(f"{fault.signal.name} {fault.name:8} while {fault.moment:9} {self.recoveries[-1][1]:5.1f} s", flush=True)

    def await_training(self, dead_pid: int) -> None:
        """Until every process is back and the global step has risen since."""
        whole_at: Status | None = None

        def has_recovered(status: Status) -> bool:
            nonlocal whole_at
            self.observe(status)
            is_whole = all(process.state == "running" and process.pid != dead_pid for process in status.processes)
            previous, whole_at = whole_at, status if is_whole else None
            return bool(previous and is_whole and status.step > previous.step)

        wait_for(self.folder, has_recovered, 120)


def draw_faults(count: int, rng: random.Random) -> list[Fault]:
    """Every process gets both signals before any gets one twice."""
    pairs = [(name, number) for name in NAMES for number in (signal.SIGKILL, signal.SIGSTOP)]
    chosen = [pair for _ in range(count // len(pairs) + 1) for pair in rng.sample(pairs, len(pairs))][:count]
    moments = ("training", "training", "saving", "starting")
    return [Fault(name, number, rng.choice(moments[: 3 if name == "monitor" else 4])) for name, number in chosen]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--mode", default="nohup")
    options = parser.parse_args()
    rng = random.Random(options.seed)
    with temporary_folder() as folder:
        chaos = Chaos(folder)
        with subprocess.Popen([*LAUNCH, *FLAGS, "-m", options.mode, "-l", folder.path], stdout=subprocess.DEVNULL):
            for name, number in zip(rng.sample(NAMES[1:], 2), (signal.SIGKILL, signal.SIGSTOP), strict=True):
                chaos.strike(Fault(name, number, "starting"))
                print(f"{number.name} {name:8} while the run starts", flush=True)
        for fault in draw_faults(options.faults - 2, rng):
            chaos.inflict(fault)
            time.sleep(rng.uniform(0, 1))

        # How long the faults take is not known beforehand, so the run gets its end only now.
        launch("stop", folder.path)
        launch("resume", folder.path, "--max-time", read_status(folder).seconds + 10, "--wait")
        status = read_status(folder)
        left = [p for p in psutil.process_iter(["cmdline"]) if str(folder.path) in " ".join(p.info["cmdline"] or [])]

    kills = [seconds for fault, seconds in chaos.recoveries if fault.signal == signal.SIGKILL]
    epochs = [score.epoch for score in status.scores]
    first, last = status.scores[0].reward, status.scores[-1].reward
    checks = {
        f"the run {status.state}": status.state == "finished",
        f"the score went from {first:.2f} to {last:.2f}": last > LEARNED,
        f"{len(epochs)} epochs, each once": epochs == sorted(set(epochs)),
        f"at most {chaos.worst_loss:.1f} s lost, saving every {INTERVAL:g} s": chaos.worst_loss <= INTERVAL,
        f"recovery from a kill: median {statistics.median(kills):.1f} s, worst {max(kills):.1f} s": max(kills)
        <= RECOVERY_AFTER_A_KILL,
        f"{len(left)} processes left": not left,
    }
    for finding, is_good in checks.items():
        print("ok    " if is_good else "FAILED", finding)
    sys.exit(int(not all(checks.values())))


if __name__ == "__main__":
    main()
