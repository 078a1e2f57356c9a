"""Trying the environment before anything starts. A user's gets a process of its own, which it may crash."""

import contextlib
import os
import pickle
import re
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path
from typing import Any

from launch.backends.gpus import MASK, mask_for
from launch.backends.plan import PYTHON, gpu_of
from launch.backends.signalling import OWNER, kill_left_behind
from launch.runs.configure import Configured, bare_settings, configure
from launch.runs.inheritance import TASK, explaining, source_of
from launch.runs.listener import Listener
from worker.common.conversion import parse_as
from worker.common.errors import InputError
from worker.common.files import last_lines
from worker.config.flags import parse_values
from worker.envs.families import family_of
from worker.envs.task import Task
from worker.evaluation.probe import BRIEF, THOROUGH, Effort, Report, probe
from worker.settings import Settings

_PACING = {
    "env_processes": "Each instance gets a process, unless you give --no-env-processes.",
    "lockstep": "None waits for the slowest, so a seed does not repeat the run, unless you give --lockstep.",
}
_MOST_ENV_PROCESSES = 64
"""For each worker."""


def check_environment(given: dict[str, Any], effort: Effort | None = THOROUGH) -> tuple[Report, Task]:
    settings = bare_settings(parse_values(given), None)
    return _tried(settings, set(given), effort, {})


def checked_configuration(given: dict[str, Any], listener: Listener) -> Configured:
    """`configure`, after a look at the environment."""
    configured = _with_environment_checked(given, listener)
    if (settings := configured.settings).train_wrapper and settings.check_env:
        known = settings.values.keys() - _PACING.keys() | given.keys()
        report, _ = parse_as(
            "--train-wrapper", lambda training: _tried_as_a_worker(training, known, BRIEF), settings.for_training()
        )
        return _paced(configured, report, listener) if settings.lockstep else configured
    return configured


def _paced(configured: Configured, report: Report, listener: Listener) -> Configured:
    """With what the check has found for an environment that waits, now that their number is known."""
    settings, sources = configured
    found = {name: report.found[name] for name in _PACING if name in report.found}
    if not 1 < settings.num_envs <= _MOST_ENV_PROCESSES:
        found.pop("env_processes", None)
    if found:
        effects = (effect for name, effect in _PACING.items() if name in found)
        waits = f"{settings.env_id} waits {1000 * report.seconds_waiting:,.0f} ms for each step."
        listener.warn(" ".join([waits, *effects]))
    return Configured(settings.changed(**found), sources | dict.fromkeys(found, "the environment"))


def _with_environment_checked(given: dict[str, Any], listener: Listener) -> Configured:
    settings = bare_settings(parse_values(given), source := source_of(given))
    if not (family_of(settings).is_checked or settings.wrapper):
        return configure(given)
    known = {*given, *(TASK if source and "env_id" not in given else ())}
    with explaining(given, "env_id", "environment"):
        report, task = _tried_as_a_worker(settings, known, BRIEF if settings.check_env else None)
    found = {name: value for name, value in report.found.items() if name not in _PACING}
    settings, sources = configure(found | given, task)
    for warning in report.warnings:
        listener.warn(warning)
    if report.seems_endless and "eval_max_steps" not in given and settings.eval_max_steps:
        listener.warn(
            f"No episode of {settings.env_id} ended in {report.steps:,} random steps. Evaluation plays at most "
            f"{settings.eval_max_steps:,} of each, and --eval-max-steps changes that."
        )
    return _paced(Configured(settings, sources | dict.fromkeys(found, "the environment")), report, listener)


def _tried_as_a_worker(settings: Settings, given: set[str], effort: Effort | None) -> tuple[Report, Task]:
    mask = mask_for(gpu_of("w-0", settings, {}))
    try:
        return _tried(settings, given, effort, {MASK: mask})
    except InputError as error:
        if mask or not re.search(r"\b(CUDA|GPUs?)\b", str(error)):
            raise
        hint = "A worker sees a GPU only if --gpu gives it one, and IMPALA's learner takes the first."
        raise InputError(f"{error}\n{hint}") from None


def _tried(
    settings: Settings, given: set[str], effort: Effort | None, variables: dict[str, str]
) -> tuple[Report, Task]:
    request = settings, "action_mask" not in given, effort, given
    return _in_own_process(request, variables) if family_of(settings).runs_users_code else probe(*request)


def _in_own_process(
    request: tuple[Settings, bool, Effort | None, set[str]], variables: dict[str, str]
) -> tuple[Report, Task]:
    settings = request[0]
    with tempfile.TemporaryDirectory(prefix="launch-check-") as directory:
        exchange, log = Path(directory, "exchange"), Path(directory, "log")
        exchange.write_bytes(pickle.dumps(request))
        outcome = _run([*PYTHON, "-m", "launch.commands.probe", str(exchange)], variables, log, settings.stall_timeout)
        if outcome:
            raise InputError(f"{settings.env_id} {outcome} as it was tried out:\n{last_lines(log, 20)}".strip())
        answer = pickle.loads(exchange.read_bytes())
    if isinstance(answer, InputError):
        raise answer
    return answer


def _run(command: list[str], variables: dict[str, str], log: Path, seconds: float) -> str | None:
    """Returns what went wrong. Nothing that the process has started is left."""
    owner = uuid.uuid4().hex
    with log.open("wb") as output:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = subprocess.Popen(command, env=os.environ | variables | {OWNER: owner}, process_group=0, **streams)
    try:
        status = process.wait(seconds)
    except subprocess.TimeoutExpired:
        return f"hung for {seconds:g} s (--stall-timeout)"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        kill_left_behind(owner)
    if status < 0:
        return f"crashed its process with {signal.Signals(-status).name}"
    return f"ended its process with status {status}" if status else None
