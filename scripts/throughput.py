"""The parts of benchmark.py that measure steps per second."""

import copy
import math
import os
import statistics
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from runs import Row, curves, launch, processes, pss, temporary_folder, wait_for
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from launch.runs.configure import new_settings
from ps.messages import Progress
from worker.accelerated.dense import dense_layers
from worker.accelerated.kernels import planes
from worker.accelerated.kernels.dense import CompiledNetwork
from worker.actor import Actor
from worker.algorithms.base import algorithm_class, build_policy
from worker.common.stopwatch import Stopwatch
from worker.envs.batch import EnvBatch, task_of
from worker.envs.collect.env import CollectVectorEnv
from worker.training.devices import CPU

ACTIVITIES = ("environment", "acting", "learning", "servers")
UNDISTURBED = "--eps-step 0 --eval-num 1 -ms 0 --eval-freq 1e12 --tb-port 0 -m nohup"
RUNS_OF_FAST_PATHS = {
    "PPO": ("PPO", "--preset hopper-ppo"),
    "PPO's epochs": ("PPO", "--preset hopper-ppo"),
    "PPO's parts": ("Calmer", "--preset hopper-ppo"),
    "sampling": ("A3C", "-e CartPole-v1"),
    "SAC": ("SAC", "-e Hopper-v5"),
    "TD7": ("TD7", "-e HalfCheetah-v5 --learning-starts 300"),
    "convolutions": ("A3C", "-w 2 -ps 1 --num-envs 32"),
    "paper core": ("PaperVPN", "-w 2 -ps 1 --num-envs 32 --buf 0"),
    "general core": ("VPN", "--preset minatar-vpn --lr-schedule constant"),
}


def matrix_gflops() -> float:
    """One thread multiplying 1024×1024 float32 matrices, best of 30."""
    torch.set_num_threads(1)
    matrix = torch.randn(1024, 1024)
    return 2 * 1024**3 / _best_seconds(lambda: matrix @ matrix) / 1e9


def _best_seconds(action: Callable[[], object]) -> float:
    return min(timeit.repeat(action, number=1, repeat=30))


def gflop_of_a_step(**flags: object) -> float:
    """Of acting and learning in plain torch, as a mean over the updates of two rollouts."""
    settings = new_settings(flags)
    policy, steps = build_policy(task_of(settings), settings), 0

    def make_actor(_: str) -> Actor:
        return Actor(EnvBatch(settings, settings.num_envs, 0), policy.encoder, CPU, Stopwatch(""), lambda: None)

    learner = algorithm_class(settings)(policy, copy.deepcopy(policy).requires_grad_(False), make_actor)
    learner.update(Progress())  # It may include a warm-up.
    with FlopCounterMode(display=False) as counter:
        for _ in range(2 * math.ceil(settings.options.get("replay_ratio", 1))):
            update = learner.update(Progress())
            update.loss.backward()
            steps += update.steps
    return counter.get_total_flops() / steps / 1e9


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
        row["PSS GB"] = pss(folder) / 1e9
        events = curves(folder)
    for activity in (each for each in ACTIVITIES if f"time/{each}" in events.Tags()["scalars"]):
        row[f"% {activity}"] = 100 * statistics.median(point.value for point in events.Scalars(f"time/{activity}"))
    return row


def algorithms(seconds: float) -> Iterator[Row]:
    """The paper's networks. Its code has one environment in each worker."""
    peak = matrix_gflops()
    for alg in ("A3C", "Q", "VPN"):
        gflop = gflop_of_a_step(alg=alg, num_envs=8, eps_step=0)
        for count in (32, 1):
            row = throughput(f"-a {alg} -w 2 -ps 1 --num-envs {count}", seconds)
            yield row | {"GFLOP a step": gflop, "% of the matrix rate": 100 * gflop * row["steps/s"] / (2 * peak)}


def fast_paths(seconds: float) -> Iterator[Row]:
    """A run that each path is meant for, with it and without it."""
    for name, (alg, flags) in RUNS_OF_FAST_PATHS.items():
        rates = []
        for left_out in ("", name):
            with mock.patch.dict(os.environ, LEFT_OUT=left_out):
                command = f"{flags} -a {Path(__file__).with_name('without_fast_path.py')}:{alg}"
                rates.append(throughput(command, seconds)["steps/s"])
        yield {"path": name, "flags": f"-a {alg} {flags}", "steps/s": rates[0], "× without": rates[0] / rates[1]}


def crowd(seconds: float) -> Iterator[Row]:
    """The default numbers of processes, beside one worker per core."""
    for flags in ("-a VPN", "-a A3C --num-envs 32"):
        few, many = (throughput(f"{flags} {each}", seconds) for each in ("-w 2 -ps 1", "-w 16 -ps 4"))
        yield from (row | {"% of -w 2": 100 * row["steps/s"] / few["steps/s"]} for row in (few, many))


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


@torch.no_grad()
def kernels(_: float) -> Iterator[Row]:
    """The multiplications and additions that each really makes, against torch's on large float32 matrices."""
    peak, blocks, convolution = matrix_gflops(), planes.into_blocks(torch.randn(256, 65, 5, 5)), nn.Conv2d(65, 65, 3)
    head, wide = nn.Linear(1625, 64), np.ones((256, 256), np.float32)
    small = CompiledNetwork(dense_layers(nn.Linear(11, 64), nn.Linear(64, 64), nn.Linear(64, 3)), "tanh")
    exact, low = (CompiledNetwork(dense_layers(nn.Linear(256, 256)), "relu", (), each) for each in (False, True))
    products = {
        "Winograd, 256 states": (256 * 65 * (49 * 65 + 840), lambda: planes.convolve([convolution], blocks, "elu")),
        "a head, 256 states": (256 * 1625 * 64, lambda: planes.convolve([head], blocks, "elu")),
        "PPO's actor, 64 rows": (64 * 64 * (11 + 64 + 3), lambda: small.forward(wide[:64, :11])),
        "a 256 × 256 layer, 256 rows": (256**3, lambda: exact.forward(wide)),
        "the same in bfloat16": (256**3, lambda: low.forward(wide)),
    }
    for name, (count, action) in products.items():
        rate = 2 * count / _best_seconds(action) / 1e9
        yield {"kernel": name, "GFLOP/s": rate, "% of the matrix rate": 100 * rate / peak}
