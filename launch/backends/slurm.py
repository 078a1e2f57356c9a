"""Slurm, through its own commands: the batch script, the job, and the allocation that we may be in."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import time
from dataclasses import dataclass

from launch.backends.placement import HOME
from launch.backends.plan import PYTHON
from worker.common.errors import InputError
from worker.config.settings import Settings
from worker.run.folder import Run, RunFolder

TIME_LIMIT_SIGNAL = signal.SIGUSR1
WARNING_SIGNALS = (TIME_LIMIT_SIGNAL, signal.SIGUSR2)
"""Sites send these ahead of a time limit or a preemption, as well as SIGTERM."""

_SECONDS_TO_SAVE = 30
_SECONDS_TO_ANSWER = 60
_SECONDS_BETWEEN_QUERIES = 2.0
_OURS_TO_SET = re.compile(r"--(nodes|wrap|array|output|chdir|wait|test-only|clusters|quiet)(=|$)|-[NaoDWMQ]")
# A user's defaults would filter or reshape the commands' answers, and override the batch script.
_USERS_DEFAULTS = re.compile(r"(SQUEUE|SCANCEL)_.*|SBATCH_(ARRAY_INX|OUTPUT|WAIT)")
_SIZES_THE_JOB = re.compile(r"--(cpus-per-\w+|mincpus|ntasks[\w-]*|exclusive|oversubscribe)(=|$)|-[cns]")
_ENDED = re.compile(r"COMPLET(ED|ING)|CANCELLED|FAILED|(BOOT|NODE)_FAIL|TIMEOUT|PREEMPTED|DEADLINE|OUT_OF_MEMORY")
_answers: dict[str, tuple[float, "Job | None"]] = {}


@dataclass(frozen=True)
class Job:
    id: str
    state: str
    reason: str
    nodes: str

    @property
    def is_live(self) -> bool:
        return not _ENDED.fullmatch(self.state)

    @property
    def is_waiting(self) -> bool:
        return self.is_live and self.state != "RUNNING"

    @property
    def may_return(self) -> bool:
        """A job on its way back into the queue first completes."""
        return self.is_live or self.state == "COMPLETING"

    def __str__(self) -> str:
        reason = "" if self.reason == "None" else f" ({self.reason})"
        return f"Slurm job {self.id} is {self.state}{reason}"


def allocation() -> str | None:
    """The id of the job that this process is in."""
    return os.environ.get("SLURM_JOB_ID") if "SLURM_JOB_NODELIST" in os.environ else None


def is_batch_script() -> bool:
    """A job step inherits ENVIRONMENT from the script that started it."""
    return bool(allocation()) and os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ


def is_requeued(folder: RunFolder) -> bool:
    """Whether this is a later go of the very job that made the run in `folder`."""
    is_later = os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
    return is_later and allocation() is not None and folder.job.read().get("id") == allocation()


def allocated_hosts(settings: Settings) -> tuple[str, ...]:
    nodes = _ask("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
    if settings.nodes and settings.nodes > len(nodes):
        raise InputError(f"--nodes: the allocation of job {allocation()} has {len(nodes)}, not {settings.nodes}")
    # Only a batch script has all of its node. A shell from salloc or srun reaches even its own by a job step.
    own = os.environ.get("SLURMD_NODENAME") if is_batch_script() else None
    return tuple(HOME if node == own else node for node in nodes[: settings.nodes])


def stand_in_hosts(settings: Settings) -> tuple[str, ...]:
    """For a plan that is made without asking Slurm."""
    count = settings.nodes or (int(os.environ.get("SLURM_JOB_NUM_NODES", 1)) if allocation() else 1)
    nodes = [f"NODE{number}" for number in range(1, count + 1)]
    return (HOME, *nodes[1:]) if is_batch_script() or not allocation() else tuple(nodes)


def check_options(settings: Settings) -> None:
    for option in _user_options(settings):
        if _OURS_TO_SET.match(option[0]):
            hint = " Use launch's own --nodes." if option[0].startswith(("--nodes", "-N")) else ""
            raise InputError(f"--sbatch: {option[0]} cannot be passed on, since launch must follow the job.{hint}")


def batch_script(run: Run, folder: RunFolder) -> str:
    settings, given = run.settings, _user_options(run.settings)
    log = str(folder.log(settings.session, "job"))
    if "\\" in log or not log.isprintable():
        raise InputError("--log: Slurm cannot write to a path that holds a backslash or a control character")
    options = [
        [f"--job-name=launch-{settings.session}"],
        [f"--nodes={settings.nodes or 1}"],
        *([] if any(_SIZES_THE_JOB.match(option[0]) for option in given) else [["--exclusive"]]),
        [f"--output={log.replace('%', '%%')}"],
        ["--open-mode=append"],
        ["--requeue"],
        [f"--signal=B:{TIME_LIMIT_SIGNAL.name.removeprefix('SIG')}@{_SECONDS_TO_SAVE}"],
        *given,
    ]
    command = shlex.join([*PYTHON, "-m", "launch.runs.job", str(folder.path), run.launch_id])
    directives = [f"#SBATCH {' '.join(map(_quote, option))}" for option in options]
    return "\n".join(["#!/bin/sh", *directives, f"cd {shlex.quote(settings.directory)}", f"exec {command}", ""])


def test_submission(run: Run, folder: RunFolder) -> None:
    """Has Slurm judge the request, while an old run in the folder is still whole."""
    if os.environ.get("SBATCH_CLUSTERS"):
        raise InputError("launch cannot follow a job on another cluster. Log in there, and unset SBATCH_CLUSTERS.")
    _ask("sbatch", "--test-only", stdin=batch_script(run, folder))


def submit(folder: RunFolder) -> None:
    answer = _ask("sbatch", "--parsable", str(folder.job_script))
    job_id = answer.split()[-1].partition(";")[0]
    _answers.pop(job_id, None)  # The folder's earlier job may have had this id.
    folder.job.write({"id": job_id, "script": str(folder.job_script)})


def submitted_job(folder: RunFolder) -> Job | None:
    """The job that launch submitted for this run, if Slurm still knows it and we are not inside it."""
    record = folder.job.read()
    if record.get("script") != str(folder.job_script) or record["id"] == allocation():
        return None
    asked_at, job = _answers.get(record["id"], (None, None))
    if asked_at is None or time.monotonic() - asked_at > _SECONDS_BETWEEN_QUERIES:
        with contextlib.suppress(InputError):  # A busy controller often fails to answer. The last answer stands.
            job = _query(record["id"], record["script"])
        _answers[record["id"]] = time.monotonic(), job
    return job


def live_job(folder: RunFolder) -> Job | None:
    job = submitted_job(folder)
    return job if job and job.is_live else None


def cancel(job: Job) -> None:
    with contextlib.suppress(InputError):  # It has just ended.
        _ask("scancel", job.id)
    _answers.pop(job.id, None)


def requeue() -> None:
    # Slurm then signals everything in the job, which may catch scontrol before it has exited.
    _ask("scontrol", "requeue", os.environ["SLURM_JOB_ID"], may_be_signalled=True)


def _query(job_id: str, script: str) -> Job | None:
    try:
        answer = _ask("squeue", "--noheader", "--states=all", f"--jobs={job_id}", "--format=%T|%r|%N|%o")
    except InputError as error:
        if "Invalid job id" in str(error):  # Slurm forgets a job some minutes after its end.
            return None
        raise
    fields = answer.split("|", 3)
    # Ids are used again, and another cluster has its own.
    return Job(job_id, *fields[:3]) if fields[3:] == [script] else None


def _user_options(settings: Settings) -> list[list[str]]:
    """Each option with its value."""
    options: list[list[str]] = []
    for word in (word for text in settings.sbatch for word in shlex.split(text)):
        if word.startswith("-"):
            options.append([word])
        else:
            options[-1].append(word)
    return options


def _quote(word: str) -> str:
    """For sbatch's own reader of directives, which is not a shell."""
    if re.fullmatch(r"[^\s\"'\\#]+", word):
        return word
    return '"' + re.sub(r'(["\\])', r"\\\1", word) + '"'


def _ask(*command: str, stdin: str = "", may_be_signalled: bool = False) -> str:
    environment = {name: value for name, value in os.environ.items() if not _USERS_DEFAULTS.fullmatch(name)}
    try:
        result = subprocess.run(
            command, input=stdin, env=environment, capture_output=True, text=True, timeout=_SECONDS_TO_ANSWER
        )
    except FileNotFoundError:
        raise InputError(f"--mode: slurm needs {command[0]}, which is not installed here") from None
    except subprocess.TimeoutExpired:
        raise InputError(f"{command[0]} did not answer within {_SECONDS_TO_ANSWER} s") from None
    if result.returncode and not (may_be_signalled and result.returncode < 0):
        raise InputError(" ".join(result.stderr.split()) or f"{command[0]} failed")
    return result.stdout.strip()
