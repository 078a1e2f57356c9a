"""Runs the GPU tests, then times four algorithms on the GPU and on the CPU. It needs the atari and mujoco extras.

It ends within 8 minutes. A part that fails or runs out of time says so, and the others go on.
"""

import contextlib
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch
from runs import LAUNCH, temporary_folder

from worker.common.files import last_lines
from worker.common.machine import cores
from worker.run.folder import RunFolder
from worker.run.state import TrainingProgress

RUNS = (
    "-a IMPALA -e ALE/Pong-v5 -w 6 -ps 1",
    "-a PPO -e ALE/Pong-v5 -w 4 -ps 1",
    "-a TD7 -e HalfCheetah-v5 --learning-starts 500",
    "-a VPN -w 2 -ps 1 --num-envs 32 --buf 0 --eps-step 0",
)
_UNDISTURBED = "--eval-num 1 --eval-max-steps 20 -ms 0 --eval-freq 1e12 --no-tensorboard -m nohup"
_SECONDS_IN_ALL, _SECONDS_FOR_TESTS, _SECONDS_FOR_A_RUN, _SECONDS_TO_LEAVE = 450, 170, 60, 10
_WARM_UP, _WINDOW = 3, 8


def run_tests() -> bool:
    options = "-q", "--tb=short", "--numprocesses", str(min(cores(), 12)), "tests/test_gpu.py"
    with subprocess.Popen([sys.executable, "-m", "pytest", *options], cwd=Path(__file__).parents[1]) as tests:
        try:
            return tests.wait(_SECONDS_FOR_TESTS) == 0
        except subprocess.TimeoutExpired:
            tests.send_signal(signal.SIGINT)  # It then reports on those that have run.
            with contextlib.suppress(subprocess.TimeoutExpired):
                tests.wait(_SECONDS_TO_LEAVE)
            tests.kill()
            return False


def steps_per_second(flags: str, deadline: float) -> float:
    """Between two updates, so that a long round counts in full."""
    with temporary_folder() as folder:
        command = [*LAUNCH, *_UNDISTURBED.split(), *flags.split(), "-l", str(folder.path)]
        launcher = subprocess.run(command, capture_output=True, text=True, timeout=deadline - time.monotonic())
        if launcher.returncode:
            raise RuntimeError(launcher.stderr)
        first = _update_after(folder, folder.progress.read().seconds + _WARM_UP, deadline)
        last = _update_after(folder, first.seconds + _WINDOW, deadline)
    return (last.step - first.step) / (last.seconds - first.seconds)


def _update_after(folder: RunFolder, seconds: float, deadline: float) -> TrainingProgress:
    while (progress := folder.progress.read()).seconds < seconds:
        if (ending := folder.ending()) or time.monotonic() > deadline:
            log = last_lines(folder.log(folder.read_run().settings.session, "w-0"), 10)
            raise RuntimeError(f"{ending.reason if ending else 'Out of time'}, at {progress}.\n{log}")
        time.sleep(0.1)
    return progress


def _timed(flags: str, deadline: float) -> float | None:
    try:
        if time.monotonic() > deadline:
            raise RuntimeError("No time is left.")
        return steps_per_second(flags, min(deadline, time.monotonic() + _SECONDS_FOR_A_RUN))
    except (RuntimeError, subprocess.TimeoutExpired) as error:
        print(f"{flags} was not timed: {error}", file=sys.stderr, flush=True)
        return None


def main() -> int:
    deadline = time.monotonic() + _SECONDS_IN_ALL
    if not torch.cuda.is_available():
        print(f"torch {torch.__version__} finds no GPU.", file=sys.stderr)
        return 2
    print(f"{torch.cuda.get_device_name()}, {cores()} cores, torch {torch.__version__}", flush=True)
    is_well = run_tests()
    print("| Flags | Steps/s on the GPU | On the CPU | Ratio |\n|---|---|---|---|")
    for flags in RUNS:
        on_gpu, on_cpu = _timed(f"{flags} --gpu 0", deadline), _timed(flags, deadline)
        rates = " | ".join(f"{rate:,.0f}" if rate else "failed" for rate in (on_gpu, on_cpu))
        print(f"| `{flags}` | {rates} | {f'{on_gpu / on_cpu:.2f}' if on_gpu and on_cpu else ''} |", flush=True)
        is_well &= bool(on_gpu and on_cpu)
    return int(not is_well)


if __name__ == "__main__":
    sys.exit(main())
