"""Throw seeded random faults at live runs of four algorithms on both transports, all at once.

Each must lose little, learn, keep its size, finish and clean up.
"""

import argparse
import contextlib
import itertools
import math
import os
import random
import signal
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

import psutil
from runs import launch, processes, temporary_folder, wait_for

from launch.backends.plan import process_names
from launch.state.status import Status, read_status
from worker.run.folder import RunFolder

INTERVAL = 5.0
LARGEST_GROWTH = 1.25
FLAGS = "-w 2 -ps 1 -ms 0 --num-envs 4 --lr-schedule constant --eval-freq 1e12 --eval-num 20 --tb-port 0 "
FLAGS += f"--checkpoint-interval {INTERVAL} --max-restarts 1000 --no-env-processes --lockstep"
CASES = {
    "A3C": ("-e CartPole-v1", 0.004, 100),
    "PPO": ("-e CartPole-v1 --rollout-steps 256 --batch-size 64", 0.004, 100),
    "IMPALA": ("-e CartPole-v1 --batch-size 128", 0.004, 100),
    "SAC": ("-e Pendulum-v1 --h-dim 64 --dim 64 --batch-size 64 --no-bfloat16", 0.02, -500),
}
"""Flags, the pause in each step, and the score that counts as learned."""
FORK_SERVER = "fork server"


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

    def pid_of(self, name: str) -> int | None:
        if name != FORK_SERVER:
            return self.folder.lock(name).holder()
        with contextlib.suppress(psutil.NoSuchProcess):
            children = processes(self.folder)["monitor"].children()
            return next((each.pid for each in children if "launch.commands.fork_server" in each.cmdline()), None)
        return None

    def strike(self, fault: Fault) -> int:
        while (pid := self.pid_of(fault.name)) is None:
            time.sleep(0.01)
        os.kill(pid, fault.signal)
        return pid

    def inflict(self, fault: Fault) -> None:
        if fault.moment == "saving":
            steps = self.folder.checkpoint_steps()
            while not self.folder.record("chief").read().saving and self.folder.checkpoint_steps() == steps:
                time.sleep(0.002)
        self.observe(read_status(self.folder))
        pid = self.strike(fault)
        if fault.moment == "starting":
            while self.pid_of(fault.name) in (pid, None):
                time.sleep(0.01)
            pid = self.strike(fault)
        struck_at = time.monotonic()
        if fault.name == "monitor":
            wait_for(self.folder, lambda status: status.processes[0].state in ("dead", "frozen"))
            launch("resume", self.folder.path)
        self.await_training(pid)
        self.recoveries.append((fault, time.monotonic() - struck_at))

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


def draw_faults(names: list[str], count: int, rng: random.Random) -> list[Fault]:
    """A fault while starting is two signals, and counts once."""
    faults = []
    # Each death of these costs an import of torch or TensorBoard, and eight runs share the machine.
    weights = [1 if name in ("monitor", "tb", FORK_SERVER) else 6 for name in names]
    for name in rng.choices(names, weights, k=count):
        number = signal.SIGSTOP if name != FORK_SERVER and rng.random() < 0.1 else signal.SIGKILL
        moment = rng.choices(["training", "saving", "starting"], [6, 1, name not in ("monitor", FORK_SERVER)])[0]
        faults.append(Fault(name, number, moment))
    return faults


def try_case(alg: str, transport: str, count: int, seed: int, mode: str) -> dict[str, bool]:
    """Each finding, and whether it is good."""
    (flags, pause, learned), rng = CASES[alg], random.Random(f"{seed} {alg} {transport}")
    wrapper = f"{Path(__file__).with_name('paced.py')}:Paced(seconds={pause})"
    with temporary_folder() as folder:
        chaos, sizes = Chaos(folder), []
        launch(
            "-a",
            alg,
            *f"{FLAGS} {flags}".split(),
            "--wrapper",
            wrapper,
            "--transport",
            transport,
            "-m",
            mode,
            "-l",
            folder.path,
        )
        run = folder.read_run()
        for fault in draw_faults([*process_names(run.settings), FORK_SERVER], count, rng):
            chaos.inflict(fault)
            sizes.append(sum(each.memory for each in read_status(folder).processes))
        # How long the faults take is not known beforehand, so the run gets its end only now.
        launch("stop", folder.path)
        launch("resume", folder.path, "--max-time", read_status(folder).seconds + 2, "--wait")
        status = read_status(folder)
        named = (p for p in psutil.process_iter(["cmdline"]) if str(folder.path) in " ".join(p.info["cmdline"] or []))
        left: list[object] = [*psutil.wait_procs(named, 5)[1]]
        left += [path for each in (run, folder.read_run()) for path in Path("/dev/shm").glob(f"*{each.launch_id}*")]

    kills = [seconds for fault, seconds in chaos.recoveries if fault.signal == signal.SIGKILL]
    first, last, quarter = status.scores[0].reward, status.scores[-1].reward, max(1, count // 4)
    growth = statistics.median(sizes[-quarter:]) / statistics.median(sizes[quarter : 2 * quarter])
    return {
        f"{status.state} on {status.transport} after {len(chaos.recoveries)} faults": status.state == "finished",
        f"score {first:.0f} to {last:.0f}": first < learned < last,
        f"at most {chaos.worst_loss:.1f} s lost": chaos.worst_loss <= INTERVAL,
        f"training {statistics.median(kills):.1f} s after a kill, at worst {max(kills):.1f}": max(kills) < 60,
        f"memory × {growth:.2f}": growth <= LARGEST_GROWTH,
        f"{len(left)} left behind": not left,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000, help="in all")
    parser.add_argument("--algorithms", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--mode", default="nohup")
    parser.add_argument("--transports", nargs="+", choices=("auto", "rpc", "zmq"), default=("auto", "zmq"))
    options = parser.parse_args()
    cases, is_good = list(itertools.product(options.algorithms, options.transports)), True
    with ThreadPoolExecutor(len(cases)) as pool:
        count = math.ceil(options.faults / len(cases))
        futures = {pool.submit(try_case, alg, via, count, options.seed, options.mode): (alg, via) for alg, via in cases}
        for future in as_completed(futures):
            findings = {repr(future.exception()): False} if future.exception() else future.result()
            print(
                *futures[future],
                *(text if good else f"FAILED: {text}" for text, good in findings.items()),
                sep=" · ",
                flush=True,
            )
            is_good &= all(findings.values())
    sys.exit(int(not is_good))


if __name__ == "__main__":
    main()
