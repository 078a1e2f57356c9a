"""Steps per second from 2 to 256 workers over four hosts, and what each role's CPU time allows beyond that.

Each worker has one simulator, which only waits. The hosts are the tests' network namespaces with sshd, so this needs
root and the test extra. 256 workers take about 8 GB. A role's CPU time includes what it spends when idle, so the number
of workers at which it fills a core is a floor, and says little in a small run.
"""

import argparse
import importlib
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import psutil
from runs import LAUNCH, Row

from worker.common.files import write_atomically
from worker.run.folder import RunFolder

HOSTS = ("home", "a", "b", "c")
ROLES = {"w": "workers", "ps": "server", "chief": "chief", "learner": "learner", "monitor": "monitor", "host": "agents"}
_SHARED_BY_ALL = ("server", "chief", "learner", "monitor")
_PATIENCE = 300


def flags_for(alg: str, workers: int) -> str:
    """PPO's default round would take a few workers minutes. DQN keeps its default of an update for 8 steps."""
    own = {"PPO": f"--rollout-steps {min(2048, 16 * workers)}", "DQN": "--replay-ratio 0.125 --learning-starts 0"}
    quiet = "-ms 0 --eval-num 1 --eval-freq 1e12 --no-tensorboard --no-check-env -m nohup"
    return f"-a {alg} -w {workers} --num-envs 1 --hosts {','.join(HOSTS)} {own.get(alg, '')} {quiet}"


def measure(home: Any, alg: str, workers: int, waits: list[float], seconds: float) -> Iterator[Row]:
    """One run, whose simulators take each of the `waits` in turn. The longest leaves the cores free for the start."""
    with tempfile.TemporaryDirectory(prefix="launch-script-") as directory:
        folder, command, began = RunFolder(Path(directory, "run")), [*home.enter, *LAUNCH], time.monotonic()
        simulator = ["-e", f"{Path(__file__).with_name('waiting_simulator.py')}:Waiting"]
        simulator += ["--env-arg", f"folder={directory}", "--eval-env-arg", "waits=False"]
        write_atomically(Path(directory, "wait"), str(max(waits)).encode())
        try:
            flags = [*flags_for(alg, workers).split(), *simulator, "-l", str(folder.path)]
            if (launcher := subprocess.run([*command, *flags], capture_output=True, text=True)).returncode:
                raise RuntimeError(launcher.stderr)
            _wait_until(folder, lambda: len(_tallies(folder)) == workers)
            row: Row = {"algorithm": alg, "workers": workers, "start-up s": time.monotonic() - began}
            for wait in sorted(waits, reverse=True):
                write_atomically(Path(directory, "wait"), str(wait).encode())
                time.sleep(2 * max(waits))
                yield row | _window(folder, wait, seconds, has_rounds=alg == "PPO")
        finally:
            subprocess.run([*command, "stop", folder.path], capture_output=True)


def _window(folder: RunFolder, wait: float, seconds: float, has_rounds: bool) -> Row:
    """Of whole rounds. Linear speed-up would keep every simulator waiting all the time."""
    roles = {process: role for process in psutil.process_iter(["cmdline"]) if (role := _role(process, folder))}

    def read() -> tuple[dict[Path, os.stat_result], Counter[str]]:
        updates = folder.progress.read().updates
        _wait_until(folder, lambda: not has_rounds or folder.progress.read().updates > updates)
        counts = Counter({"ms": int(1000 * time.monotonic()), "updates": folder.progress.read().updates})
        tallies = {file: file.stat() for file in _tallies(folder)}
        for process, role in roles.items():
            counts[role] += round(1000 * sum(process.cpu_times()[:2]))
        return tallies, counts

    first, before = read()
    time.sleep(seconds)
    last, after = read()
    moved = ((first[file], last[file]) for file in first if last[file].st_size > first[file].st_size)
    rate, used = sum((b.st_size - a.st_size) / (b.st_mtime - a.st_mtime) for a, b in moved), after - before
    row: Row = {"ms a step waits": 1000 * wait, "steps/s": rate, "% of linear": 100 * rate * wait / len(first)}
    row |= {
        "updates": used["updates"],
        "% of a core in all": 100 * sum(map(used.__getitem__, ROLES.values())) / used["ms"],
    }
    for role in (role for role in ROLES.values() if used[role]):
        row[f"{role}, µs/step"] = 1e6 * used[role] / used["ms"] / rate
        if role in _SHARED_BY_ALL:
            row[f"{role} fills a core at workers"] = rate * wait * used["ms"] / used[role]
    return row


def _tallies(folder: RunFolder) -> list[Path]:
    return list(folder.path.parent.glob("*.tally"))


def _wait_until(folder: RunFolder, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE
    while not condition():
        if folder.ending() or time.monotonic() > deadline:
            raise RuntimeError(f"the run does not get on: {folder.ending()}")
        time.sleep(0.1)


def _role(process: psutil.Process, folder: RunFolder) -> str | None:
    *_, module, name, path = ["", "", "", *filter(None, process.info["cmdline"] or ())]
    return ROLES.get(name.partition("-")[0]) if (module, path) == ("launch.process", str(folder.path)) else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithms", nargs="+", default=["PPO", "IMPALA", "DQN"])
    parser.add_argument("--workers", nargs="+", type=int, default=[2, 16, 64, 256])
    parser.add_argument("--waits", nargs="+", type=float, default=[0.25, 1], help="seconds that a step takes")
    parser.add_argument("--seconds", type=float, default=20, help="length of each timed window")
    options = parser.parse_args()
    sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
    with closing(importlib.import_module("cluster").Cluster(*HOSTS)) as cluster:
        cluster.start_ssh()
        for alg, workers in itertools.product(options.algorithms, options.workers):
            for row in measure(cluster.hosts[0], alg, workers, options.waits, options.seconds):
                cells = {name: f"{value:,.1f}" if isinstance(value, float) else value for name, value in row.items()}
                print("; ".join(f"{name}: {value}" for name, value in cells.items()), flush=True)


if __name__ == "__main__":
    main()
