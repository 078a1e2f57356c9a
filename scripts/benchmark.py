"""Speed, start-up time and memory, as a table and as JSON. Run it on an idle machine."""

import argparse
import importlib.util
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.table import Table
from runs import curves, launch, processes, temporary_folder, wait_for
from server_load import apply_load

from ps.rules import SGD, Adam
from worker.common.machine import cores
from worker.envs.collect.env import CollectVectorEnv
from worker.run.folder import RunFolder

Row = dict[str, Any]

ORIGINAL_STEPS_PER_SECOND = {"A3C": 393, "Q": 190, "VPN": 35.5}
"""The original code with 2 workers and 1 server, on 2 cores that each had `ORIGINAL_GFLOPS`."""
ORIGINAL_GFLOPS = 95
ACTIVITIES = ("environment", "acting", "learning", "servers")
UNDISTURBED = "--eps-step 0 --eval-num 1 -ms 0 --eval-freq 1e12 --tb-port 0 -m nohup"


def matrix_gflops() -> float:
    """One thread multiplying 1024×1024 float32 matrices, best of 30."""
    torch.set_num_threads(1)
    matrix, seconds = torch.randn(1024, 1024), []
    for _ in range(30):
        started = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - started)
    return 2 * 1024**3 / min(seconds) / 1e9


def throughput(flags: str, seconds: float) -> Row:
    """Timed from when every worker is past its first update and the first evaluation is over."""
    with temporary_folder() as folder:
        started = time.monotonic()
        launch(*UNDISTURBED.split(), *flags.split(), "-l", folder.path)
        row: Row = {"flags": flags, "start-up s": time.monotonic() - started}
        count = folder.read_run().settings.num_workers
        wait_for(folder, lambda status: status.scores and folder.progress.read().updates >= count)
        helpers = [process for name, process in processes(folder).items() if not name.startswith(("w-", "ps-"))]
        first, cpu_before = folder.progress.read(), sum(sum(process.cpu_times()[:2]) for process in helpers)

        now = first

        def is_long_enough(_: object) -> bool:
            """Workers tend to push in bursts, so only whole rounds of them are counted."""
            nonlocal now
            now = folder.progress.read()
            rounds, rest = divmod(now.updates - first.updates, count)
            return now.seconds - first.seconds >= seconds and (rounds > 20 or (rounds > 0 and not rest))

        wait_for(folder, is_long_enough)
        elapsed = now.seconds - first.seconds
        row["steps/s"] = (now.step - first.step) / elapsed
        row["idle roles % CPU"] = 100 * (sum(sum(p.cpu_times()[:2]) for p in helpers) - cpu_before) / elapsed
        row["PSS GB"] = sum(process.memory_full_info().pss for process in processes(folder).values()) / 1e9
        events = curves(folder)
    for activity in ACTIVITIES:
        row[f"% {activity}"] = 100 * statistics.median(point.value for point in events.Scalars(f"time/{activity}"))
    return row


def algorithms(seconds: float) -> Iterator[Row]:
    scale = matrix_gflops() / ORIGINAL_GFLOPS
    for alg, original in ORIGINAL_STEPS_PER_SECOND.items():
        row = throughput(f"-a {alg} -w 2 -ps 1 --num-envs 32", seconds)
        yield row | {"× original": row["steps/s"] / (original * scale)}


def crowd(seconds: float) -> Iterator[Row]:
    """The defaults, beside one worker per core."""
    for flags in ("-a VPN -w 2 -ps 1", "-a VPN -w 16 -ps 4"):
        yield throughput(flags, seconds)


def servers(seconds: float) -> Iterator[Row]:
    """With A3C, whose quick updates load the servers most."""
    for flags in ("-w 2 -ps 0", "-w 2 -ps 1", "-w 16 -ps 4"):
        yield throughput(f"-a A3C {flags} --num-envs 32", seconds)


def capacity(seconds: float) -> Iterator[Row]:
    """What one server sustains with Adam. Its CPU time per update holds also when the clients share its cores."""
    for weights in (2_500, 25_000, 250_000, 2_500_000):
        load = apply_load(1, 4, weights, Adam(), seconds / 4)
        yield {
            "weights kB": 4 * weights // 1000,
            "updates/s": load.sent / load.seconds,
            "MB/s in and out": 2 * 4 * weights * load.sent / load.seconds / 1e6,
            "server CPU µs/update": 1e6 * load.server_cpu_seconds / load.sent,
        }


def clients(seconds: float) -> Iterator[Row]:
    """With plain SGD each update adds exactly 1 to every weight, so a lost or doubled one shows."""
    servers, weights = 4, 25_000
    load = apply_load(servers, 128, weights, SGD(), seconds)
    if {*load.applied, *load.extremes} != {load.sent}:
        sys.exit(f"Updates were lost: {load}")
    yield {
        "clients": 128,
        "servers": servers,
        "weights kB": 4 * weights // 1000,
        "updates sent": load.sent,
        "lost": load.sent - min(load.applied),
        "updates/s": load.sent / load.seconds,
        "CPU µs/update of each server": 1e6 * load.server_cpu_seconds / load.sent / servers,
    }


def batch(seconds: float) -> Iterator[Row]:
    for count in (1, 8, 16):
        yield throughput(f"-a VPN -w 2 -ps 1 --num-envs {count}", seconds)


def collect(seconds: float) -> Iterator[Row]:
    """Random options on one core. Steps that only reset an environment are not counted."""
    for variant in ("deterministic", "stochastic"):
        for count in (32, 256, 1024):
            envs, rng = CollectVectorEnv(count, f"config/collect_{variant}.xml"), np.random.default_rng(0)
            envs.reset(seed=0)
            started, steps = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - started) < seconds / 10:
                steps += int(np.count_nonzero(envs.step(rng.integers(4, size=count))[4]["duration"]))
            yield {"variant": variant, "environments": count, "steps/s": steps / elapsed}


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


def race(preset: str, task: str, score: float, window: int) -> Iterator[Row]:
    """From the command to a training mean of `score`."""
    for seed in range(3):
        with temporary_folder() as folder:
            started = time.time()
            launch("--preset", preset, "--seed", seed, "-m", "nohup", "--tb-port", 0, "-l", folder.path, "--wait")
            ours = (solved_at(folder, score, window) or np.inf) - started
        started = time.time()
        peer(task, "--seed", seed)
        yield {"seed": seed, "launch s": ours, "Stable-Baselines3 s": time.time() - started}


def cartpole(_: float) -> Iterator[Row]:
    return race("cartpole", "cartpole", 475, 100)


def pendulum(_: float) -> Iterator[Row]:
    return race("pendulum-sac", "pendulum", -200, 10)


def pong(seconds: float) -> Iterator[Row]:
    row = throughput("-a A3C -e ALE/Pong-v5 -w 2 -ps 1 --num-envs 16 -n 20", seconds)
    yield row | {"Stable-Baselines3 steps/s": peer("pong", "--seconds", seconds)}


_PARTS = (algorithms, crowd, servers, capacity, clients, batch, collect, cartpole, pendulum, pong)
PARTS: dict[str, Callable[[float], Iterator[Row]]] = {part.__name__: part for part in _PARTS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--seconds", type=float, default=20, help="length of each timed window")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)}")
    console = Console(stderr=True, markup=False, width=160)
    results: dict[str, Any] = {"cores": cores(), "torch": torch.__version__, "matrix GFLOP/s": matrix_gflops()}
    console.print(results)
    for name in options.parts or PARTS:
        rows = results[name] = list(PARTS[name](options.seconds))
        table = Table(*rows[0], title=name)
        for row in rows:
            table.add_row(*(f"{value:,.1f}" if isinstance(value, float) else str(value) for value in row.values()))
        console.print(table)
    print(json.dumps(results, indent=2, ensure_ascii=False))


if __name__ == "__main__":
    main()
