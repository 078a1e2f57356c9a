"""A run's processes as plain data. A dry run prints the very plan that a real run starts."""

import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from worker.run_folder import RunFolder
from worker.settings import Settings, cores

PYTHON = (sys.executable, "-P")
"""-P keeps the current folder, and so a user's own launch.py, off the front of the import path."""

# Processes are the parallelism. A thread pool in each would fight over the same cores.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# Otherwise malloc hands each large tensor back to the kernel, and faults its pages in again.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}


@dataclass(frozen=True)
class ProcessSpec:
    name: str
    argv: tuple[str, ...]
    environment: dict[str, str]
    """On top of the caller's."""
    log: Path

    def command_line(self) -> str:
        assignments = [f"{name}={shlex.quote(value)}" for name, value in self.environment.items()]
        return f"{' '.join([*assignments, shlex.join(self.argv)])} >>{shlex.quote(str(self.log))} 2>&1"


def process_names(settings: Settings) -> list[str]:
    servers = [f"ps-{index}" for index in range(settings.num_ps)]
    workers = [f"w-{index}" for index in range(settings.num_workers)]
    evaluator = ["evaluator"] if settings.evaluator else []
    return ["monitor", "chief", *servers, *evaluator, *workers, "test", *(["tb"] if settings.tensorboard else [])]


def plan(settings: Settings, folder: RunFolder) -> list[ProcessSpec]:
    """The monitor comes first. It starts the others."""
    prefix = ("nohup",) if settings.mode == "nohup" else ()
    return [
        ProcessSpec(
            name,
            (*prefix, *PYTHON, "-m", "launch.process", name, str(folder.path)),
            _environment(name, settings),
            folder.log(settings.session, name),
        )
        for name in process_names(settings)
    ]


def _environment(name: str, settings: Settings) -> dict[str, str]:
    # Workers that outnumber the cores mostly wait, and would each sit on their peak memory meanwhile.
    keeps_memory = name.startswith("w-") and settings.num_workers <= cores()
    gpu = {"CUDA_VISIBLE_DEVICES": _gpu_of(name, settings.gpu)}
    return gpu | _ONE_THREAD | (_KEEP_FREED_MEMORY if keeps_memory else {})


def _gpu_of(name: str, gpus: tuple[int, ...]) -> str:
    if gpus and name.startswith("w-"):
        return str(gpus[int(name.removeprefix("w-")) % len(gpus)])
    # Where workers do not divide evenly, the last GPU has the fewest.
    return str(gpus[-1]) if gpus and name in ("test", "evaluator") else ""
