"""The parts of benchmark.py that race Stable-Baselines3."""

import importlib.util
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from runs import Row, curves, launch, temporary_folder
from throughput import throughput

from worker.run.folder import RunFolder


def solved_at(folder: RunFolder, score: float, window: int) -> float | None:
    """The time of the first point at which the last `window` or more training episodes average `score`."""
    events = curves(folder)
    if "train/return" not in events.Tags()["scalars"]:
        return None
    points = list(zip(events.Scalars("train/return"), events.Scalars("train/episodes"), strict=False))
    for end in range(len(points)):
        total = episodes = 0.0
        for mean, count in points[end::-1]:
            total, episodes = total + mean.value * count.value, episodes + count.value
            if episodes >= window:
                if total / episodes >= score:
                    return points[end][0].wall_time
                break
    return None


def peer(*arguments: object) -> float:
    if not importlib.util.find_spec("stable_baselines3"):
        sys.exit('This part needs the benchmark extra: pip install ".[benchmark,atari]"')
    command = [sys.executable, str(Path(__file__).with_name("peer.py")), *map(str, arguments)]
    return float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()[-1])


def race(flags: str, task: str, score: float, window: int) -> Iterator[Row]:
    """From the command to a training mean of `score`."""
    for seed in range(3):
        with temporary_folder() as folder:
            started = time.time()
            launch(*flags.split(), "--seed", seed, "-m", "nohup", "--tb-port", 0, "-l", folder.path, "--wait")
            ours = (solved_at(folder, score, window) or np.inf) - started
        started = time.time()
        peer(task, "--seed", seed)
        yield {"seed": seed, "launch s": ours, "Stable-Baselines3 s": time.time() - started}


def cartpole(_: float) -> Iterator[Row]:
    """Both sides have settings that were tuned for the task: our preset, and the Zoo's for A2C."""
    return race("--preset cartpole", "cartpole", 475, 100)


def pendulum(_: float) -> Iterator[Row]:
    return race("--preset pendulum-sac", "pendulum", -200, 10)


def pong(seconds: float) -> Iterator[Row]:
    row = throughput("-a A3C -e ALE/Pong-v5 -w 2 -ps 1 --num-envs 16 -n 20", seconds)
    yield row | {"Stable-Baselines3 steps/s": peer("pong", "--seconds", seconds)}
