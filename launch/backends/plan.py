"""A run's processes as plain data. A dry run prints the very plan that a real run starts."""

import json
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from launch.backends.gpus import MASK, mask_for
from worker.algorithms.catalogue import built_in_options
from worker.common.allocator import KEEP_FREED_MEMORY
from worker.common.machine import cores
from worker.common.pinned import PinnedCode
from worker.run.folder import RunFolder
from worker.run.manifest import OVERRIDES
from worker.settings import Settings
from worker.training.core_queue import CORE

PYTHON = (sys.executable, "-P")
"""-P keeps the current folder, and so a user's own launch.py, off the front of the import path."""
AGENT_PID = "LAUNCH_AGENT"
"""An environment variable. A process that has it lives no longer than the one with that id."""
ONLOOKERS = {"tb": "TensorBoard", "track": "The tracker"}
"""They need no torch, and a run goes on without them."""

# Processes are the parallelism. A thread pool in each would fight over the same cores.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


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


def pinned_python(code: PinnedCode) -> tuple[str, ...]:
    """As `PYTHON`, with the code that a run started with, whatever has been edited or upgraded since."""
    return (*PYTHON, str(code.archive))


def process_names(settings: Settings) -> list[str]:
    servers = [f"ps-{index}" for index in range(settings.num_ps)]
    workers = [f"w-{index}" for index in range(settings.num_workers)]
    own = [] if settings.offline else built_in_options(settings).processes()
    evaluator = ["evaluator"] if "evaluator" in own else []
    learner = ["learner"] if "learner" in own else []  # First, so that it gets the first host.
    tensorboard = ["tb"] if settings.tensorboard else []
    tracker = ["track"] if settings.track else []
    return ["monitor", "chief", *learner, *servers, *evaluator, *workers, "test", *tensorboard, *tracker]


def is_worker(name: str) -> bool:
    return name.startswith("w-")


def is_server(name: str) -> bool:
    return name.startswith("ps-") or name in ("learner", "evaluator")


def plan(
    settings: Settings, folder: RunFolder, names: Sequence[str], overrides: Mapping[str, Any] | None = None
) -> list[ProcessSpec]:
    """The processes of one host. `overrides` are its own interface, GPUs, and remotes by worker."""
    resources = {name: KEEP_FREED_MEMORY for name in names if name.startswith(("w-", "ps-", "learner"))}
    # Workers that outnumber the cores mostly wait, and would each sit on their peak memory meanwhile.
    if len(workers := list(filter(is_worker, names))) > (count := cores()):
        resources |= {name: {CORE: str(index % count)} for index, name in enumerate(workers)}
    return [
        ProcessSpec(
            name,
            (*pinned_python(folder.code), "-m", "launch.process", name, str(folder.path)),
            _environment(name, settings, overrides or {}) | resources.get(name, {}),
            folder.log(settings.session, name),
        )
        for name in names
    ]


def is_supervisor(name: str) -> bool:
    return name.startswith(("monitor", "host-", "join-"))


def gpu_of(name: str, settings: Settings, overrides: Mapping[str, Any]) -> int | None:
    gpus = _own_overrides(name, settings, overrides).get("gpu", settings.gpu)
    if gpus and is_worker(name):
        return gpus[_number(name) % len(gpus)]
    if gpus and name == "learner":
        return gpus[0]
    # Where workers do not divide evenly, the last GPU has the fewest.
    return gpus[-1] if gpus and name in ("test", "evaluator") else None


def _environment(name: str, settings: Settings, overrides: Mapping[str, Any]) -> dict[str, str]:
    """Supervisors keep the caller's GPUs, to hand them out."""
    # The chief computes nothing, but it makes the environment once, and a user's simulator may live on the GPU.
    gpu = next(iter(settings.gpu), None) if name == "chief" else gpu_of(name, settings, overrides)
    mask = {} if is_supervisor(name) else {MASK: mask_for(gpu)}
    own = _own_overrides(name, settings, overrides)
    return mask | _ONE_THREAD | ({OVERRIDES: json.dumps(own)} if own else {})


def _own_overrides(name: str, settings: Settings, of_host: Mapping[str, Any]) -> dict[str, Any]:
    if name in ("monitor", "chief", *ONLOOKERS):
        return {}  # They compute nothing, and the chief's settings go into the checkpoints.
    overrides = dict(of_host)
    if "remotes" in overrides:  # A worker looks its address up by its own number.
        overrides["remotes"] = [overrides["remotes"][name]] * (_number(name) + 1)
    if settings.gpu and is_worker(name) and "learner" in built_in_options(settings).processes():
        overrides.setdefault("gpu", settings.gpu[1:])  # The first is the learner's.
    return overrides


def _number(worker: str) -> int:
    return int(worker.removeprefix("w-"))
