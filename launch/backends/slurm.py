"""Slurm, through its own commands: the batch script, the job, and the allocation that we may be in."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from launch.backends.base import Backend
from launch.backends.placement import HOME, check_spread
from launch.backends.plan import pinned_python
from worker.common.errors import InputError
from worker.common.files import last_lines
from worker.run.folder import RunFolder
from worker.run.manifest import Manifest
from worker.run.state import BatchJob
from worker.settings import Settings

_TIME_LIMIT_SIGNAL = signal.SIGUSR1
_SRUN_OPTIONS = ("--nodes=1", "--ntasks=1", "--overlap", "--cpu-bind=none", "--mpi=none", "--export=ALL")
# srun reads these as options, and would give our one task only a task's share of its node, or refuse it.
_SIZES_A_STEP = re.compile(r"(SLURM|SRUN)_((CPUS|NTASKS|TRES)_PER_.*|GPUS.*|GRES|EXACT)")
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

    def cancel(self) -> None:
        with contextlib.suppress(InputError):  # It has just ended, or the next query shows that it lives.
            _ask("scancel", self.id)
        _answers.pop(self.id, None)

    def __str__(self) -> str:
        reason = "" if self.reason == "None" else f" ({self.reason})"
        return f"Slurm job {self.id} is {self.state}{reason}"


class Slurm(Backend):
    """Outside an allocation it submits a job, in which the launch then goes on."""

    flags = ("nodes", "sbatch", "auto_requeue")
    whereabouts = "in a Slurm job"
    is_scheduler = True
    caller_variable = "SLURM_LAUNCH_NODE_IPADDR"
    stop_signals = (_TIME_LIMIT_SIGNAL, signal.SIGUSR2)
    """Sites send these ahead of a time limit or a preemption."""

    def placed(self, given: Mapping[str, Any]) -> Settings:
        if given.get("hosts"):
            raise InputError("--hosts is for ssh, and Slurm picks its own nodes. Use --nodes, or another --mode.")
        if given.get("sbatch") and _allocation():
            raise InputError(f"--sbatch: nothing is submitted from inside the allocation of job {_allocation()}")
        for name, *_ in _user_options(self.settings):
            if _OURS_TO_SET.match(name):
                hint = " Use launch's own --nodes." if name.startswith(("--nodes", "-N")) else ""
                raise InputError(f"--sbatch: {name} cannot be passed on, since launch must follow the job.{hint}")
        if not _allocation():
            check_spread(self.settings, self.hosts(is_dry_run=True))
        return self.settings.changed(hosts=())

    def hosts(self, is_dry_run: bool = False) -> tuple[str, ...]:
        wanted = self.settings.nodes
        if is_dry_run:
            count = wanted or (int(os.environ.get("SLURM_JOB_NUM_NODES", 1)) if _allocation() else 1)
            nodes = [f"NODE{number}" for number in range(1, count + 1)]
            return (HOME, *nodes[1:]) if _is_batch_script() or not _allocation() else tuple(nodes)
        nodes = _ask("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
        if wanted and wanted > len(nodes):
            raise InputError(f"--nodes: the allocation of job {_allocation()} has {len(nodes)}, not {wanted}")
        # Only a batch script has all of its node. A shell from salloc or srun reaches even its own by a job step.
        own = os.environ.get("SLURMD_NODENAME") if _is_batch_script() else None
        return tuple(HOME if node == own else node for node in nodes[:wanted])

    def notes(self, stays: bool) -> Iterator[str]:
        if _is_batch_script() and not stays:
            yield "Slurm kills this run when the batch script ends. --wait keeps the script here."

    def shell_on(self, host: str) -> list[str]:
        # Left to itself, a step repeats the job's request: the GPUs of all nodes, or of one task, or none.
        gpus = f"gpu:{max(self.settings.gpu) + 1}" if self.settings.gpu else "none"
        return ["srun", *_SRUN_OPTIONS, f"--gres={gpus}", f"--nodelist={host}", "/bin/sh"]

    def client_environment(self) -> Mapping[str, str]:
        return {name: value for name, value in os.environ.items() if not _SIZES_A_STEP.fullmatch(name)}

    def forwarded_environment(self) -> Mapping[str, str]:
        return {}  # srun passes it on by itself.

    def refusal(self, host: str, status: int, said: str) -> str | None:
        return f"Slurm starts nothing on {host}: {said}" if "srun: error: Unable" in said else None

    def batch_script(self, run: Manifest, folder: RunFolder) -> str | None:
        if _allocation():
            return None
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
            [f"--signal=B:{_TIME_LIMIT_SIGNAL.name.removeprefix('SIG')}@{_SECONDS_TO_SAVE}"],
            *given,
        ]
        python = pinned_python(folder.code)
        command = shlex.join([*python, "-m", "launch.commands.job", str(folder.path), run.launch_id])
        directives = [f"#SBATCH {' '.join(map(_quote, option))}" for option in options]
        return "\n".join(["#!/bin/sh", *directives, f"cd {shlex.quote(settings.directory)}", f"exec {command}", ""])

    def test_submission(self, script: str) -> None:
        if os.environ.get("SBATCH_CLUSTERS"):
            raise InputError("launch cannot follow a job on another cluster. Log in there, and unset SBATCH_CLUSTERS.")
        try:
            _ask("sbatch", "--test-only", stdin=script)
        except InputError:  # That also fails for a job that would only have to wait, as for nodes that are down.
            _ask("scancel", _job_id(_ask("sbatch", "--parsable", "--hold", stdin=script)))

    def submit(self, folder: RunFolder) -> None:
        job_id = _job_id(_ask("sbatch", "--parsable", str(folder.job_script)))
        _answers.pop(job_id, None)  # The folder's earlier job may have had this id.
        folder.job.write(BatchJob(job_id, str(folder.job_script)))

    def allocation(self) -> str | None:
        return _allocation()

    def is_requeued(self, folder: RunFolder) -> bool:
        is_later = os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
        return is_later and _allocation() is not None and folder.job.read().id == _allocation()

    def after_signal(self, name: str) -> None:
        if name == _TIME_LIMIT_SIGNAL.name and _is_batch_script() and self.settings.auto_requeue:
            # Slurm then signals everything in the job, which may catch scontrol before it has exited.
            _ask("scontrol", "requeue", os.environ["SLURM_JOB_ID"], may_be_signalled=True)

    def why_it_never_began(self, folder: RunFolder) -> str:
        job = self.submitted_job(folder)
        summary = f"{job or 'The Slurm job is over'}, and the run never began"
        if not (job and job.nodes):
            return f"{summary}."
        said = last_lines(folder.log(self.settings.session, "job"), 5)
        return f"{summary} on {job.nodes}. Every node needs {folder.path} and {sys.executable}.\n{said}".strip()

    @staticmethod
    def submitted_job(folder: RunFolder) -> Job | None:
        record = folder.job.read()
        if record.script != str(folder.job_script) or not record.id or record.id == _allocation():
            return None
        asked_at, job = _answers.get(record.id, (None, None))
        if asked_at is None or time.monotonic() - asked_at > _SECONDS_BETWEEN_QUERIES:
            try:
                job = _query(record.id, record.script)
            except InputError as error:  # A busy controller often fails to answer. The last answer stands.
                if asked_at is None and _may_be_queued(folder):
                    job = Job(record.id, "UNKNOWN", str(error), "")
            _answers[record.id] = time.monotonic(), job
        return job


def _allocation() -> str | None:
    return os.environ.get("SLURM_JOB_ID") if "SLURM_JOB_NODELIST" in os.environ else None


def _is_batch_script() -> bool:
    """A job step inherits ENVIRONMENT from the script that started it."""
    return bool(_allocation()) and os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ


def _may_be_queued(folder: RunFolder) -> bool:
    """On a machine without Slurm, only a job that has neither begun nor been stopped counts, as nobody could tell."""
    ending = folder.ending()
    if shutil.which("squeue"):
        return not (ending and ending.state == "finished")
    return not (ending or folder.home.read().host)


def _job_id(answer: str) -> str:
    return answer.split()[-1].partition(";")[0]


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
