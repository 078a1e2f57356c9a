"""The run folder. This class owns every path in it."""

import contextlib
import json
import os
import re
import shutil
import socket
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from worker.common.errors import InputError
from worker.common.files import PARTIAL_SUFFIX, real_path, write_atomically
from worker.common.machine import this_machine, this_network
from worker.config.host_list import HOME, read_host
from worker.config.settings import Settings
from worker.run.records import Lock, Record
from worker.run.state import (
    Assignment,
    BatchJob,
    Counter,
    Ending,
    Fault,
    Home,
    Mirrored,
    ProcessFacts,
    Rollback,
    SaveRequest,
    Silence,
    Starts,
    Supervision,
    TrainingProgress,
)

FORMAT = 1
LOOPBACK = "lo"
OVERRIDES = "LAUNCH_OVERRIDES"
"""An environment variable: JSON of the interface, GPUs and remotes that a process has in place of the run's."""
PROCESS_NAME = r"(monitor|chief|learner|evaluator|test|tb|track|job|(ps|w|host|join)-\d+)"
_OWN_FILES = re.compile(
    rf"(run\.json|(cmd|kill|job)\.sh|eval\.csv(\.damaged)?|[\w-]+\.{PROCESS_NAME}\.out"
    r"|checkpoints|checkpoints/(best|step-\d+)\.pt(\.damaged)?"
    r"|checkpoints/set-aside-\d+(/((best|step-\d+)\.pt|eval\.csv))?"
    r"|(checkpoints/set-aside-\d+/)?workers-\d+(\.partial)?(/(w-\d+|learner)\.npz)?"
    r"|events|events/(train|eval)(/events\.out\.tfevents\..*)?"
    r"|state|state/[\w@-]+\.(json|lock|unscored|joined|probe))" + f"({re.escape(PARTIAL_SUFFIX)})?"
)
REPLACED, DISCARDED = ".replaced", ".discarded-"
"""Hidden folders in a run or a sweep: what --overwrite has moved aside, and what is being deleted."""


def entries(folder: Path) -> list[Path]:
    """Without those folders, and what NFS keeps of a deleted file that is still open."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith((REPLACED, DISCARDED, ".nfs")))


def is_joined(agent: str) -> bool:
    return agent.startswith("join-")


def check_format(number: Any, source: Path) -> None:
    if number != FORMAT:
        raise InputError(
            f"{source} has format {number}, and this version of launch reads up to format {FORMAT}. Upgrade launch."
        )


@dataclass(frozen=True)
class CodeVersion:
    """Of a repository, or of a folder outside any."""

    path: str
    commit: str | None
    uncommitted: list[str]
    """As `git status --short` has them."""
    fingerprint: str
    is_used: bool
    """Whether the run names a module in it."""


@dataclass(frozen=True)
class Manifest:
    """The contents of run.json."""

    settings: Settings
    launch_id: str
    """New with each launch and resume. It marks their tmux session, servers and kill.sh."""
    versions: dict[str, str]
    hosts: tuple[str, ...] = ()
    """Those of --hosts or of Slurm's allocation, with the monitor's own as localhost."""
    interface: str = LOOPBACK
    """The one on which this process answers calls."""
    code: tuple[CodeVersion, ...] = ()
    earlier_code: tuple[CodeVersion, ...] = ()
    """What it was before resumes, oldest first."""
    fast_paths: tuple[str, ...] = ()
    """What the home's processor and compiler offer the run."""

    @property
    def spans_hosts(self) -> bool:
        """Or may come to, by `launch join`."""
        return self.interface != LOOPBACK or any(read_host(host).name != HOME for host in self.hosts)


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = real_path(path)
        self.run_json = self.path / "run.json"
        self.cmd_script = self.path / "cmd.sh"
        self.kill_script = self.path / "kill.sh"
        self.job_script = self.path / "job.sh"
        self.scores = self.path / "eval.csv"
        self.events = self.path / "events"
        self.train_events = self.events / "train"
        self.eval_events = self.events / "eval"
        self.checkpoints = self.path / "checkpoints"
        self.best_checkpoint = self.checkpoints / "best.pt"
        self.state = self.path / "state"
        self.launch_lock = Lock(self.state / "launch.lock")
        self.scoreboard = self.state / "scores.json"
        self.progress = Record(self.state / "progress.json", TrainingProgress)
        self.supervision = Record(self.state / "supervision.json", Supervision)
        self.home = Record(self.state / "home.json", Home)
        self.pulse = Record(self.state / "pulse.json", Counter)
        """It rises while the monitor lives, for those who cannot see its lock."""
        self.silence = Record(self.state / "silence.json", Silence)
        self.job = Record(self.state / "job.json", BatchJob)
        self.rollback = Record(self.state / "rollback.json", Rollback)
        self.env_indices = self.state / "env-indices.lock"
        self.env_fault = Record(self.state / "env-fault.json", Fault)
        self.save_request = Record(self.state / "save-request.json", SaveRequest)
        self.keys = self.state / "keys.json"
        self._ending = Record(self.state / "ending.json", Ending)

    def log(self, session: str, name: str) -> Path:
        return self.path / f"{session}.{name}.out"

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / f"step-{step}.pt"

    def worker_states(self, workers: int) -> Path:
        """The folder of what a run with that many workers keeps outside its servers."""
        return self.path / f"workers-{workers}"

    def all_worker_states(self) -> list[Path]:
        return sorted(path for path in self.path.glob("workers-*") if re.fullmatch(r"workers-\d+", path.name))

    def unscored_mark(self, step: int) -> Path:
        """While this file exists, the checkpoint at `step` is kept for the tester."""
        return self.state / f"{step}.unscored"

    def record(self, name: str) -> Record[ProcessFacts]:
        return Record(self.state / f"{name}.json", ProcessFacts)

    def mirrored(self, tracker: str) -> Record[Mirrored]:
        return Record(self.state / f"{tracker}-mirrored.json", Mirrored)

    def lock(self, name: str) -> Lock:
        """Each machine has its own: a shared file system may keep a dead machine's lock, or show it to nobody."""
        return Lock(self.state / f"{name}@{this_machine()}.lock")

    def assignment(self, agent: str) -> Record[Assignment]:
        return Record(self.state / f"{agent}-orders.json", Assignment)

    def assignments(self) -> dict[str, Assignment]:
        return {agent: assignment for agent in self.agents() if (assignment := self.assignment(agent).find())}

    def report(self, agent: str) -> Record[Supervision]:
        """As `supervision`, for an agent's processes."""
        return Record(self.state / f"{agent}-report.json", Supervision)

    def joined_mark(self, name: str) -> Path:
        """Whoever creates this file owns the worker's name."""
        return self.state / f"{name}.joined"

    def new_marker(self) -> Path:
        """A name that no host can have seen, or cached as missing."""
        return self.state / f"{uuid.uuid4().hex}.probe"

    def agents(self) -> list[str]:
        names = (path.name.removesuffix("-orders.json") for path in self.state.glob("*-orders.json"))
        return sorted(names, key=lambda name: (name[0], len(name), name))

    def forget_agents(self) -> None:
        for pattern in ("host-*.json", "join-*.json", "*.joined"):
            for path in self.state.glob(pattern):
                path.unlink(missing_ok=True)

    def settle_here(self) -> None:
        self.home.write(Home(this_machine(), this_network(), socket.gethostname(), uuid.uuid4().hex))

    def is_home(self) -> bool:
        return (home := self.home.find()) is None or home.machine == this_machine()

    def is_running(self, name: str) -> bool:
        """Exact on the process's own machine. Elsewhere, true until it or its supervisor says otherwise."""
        facts = self.record(name).read()
        if facts.machine in (None, this_machine()):
            return self.lock(name).holder() is not None
        return not facts.gone

    def mark_gone(self, name: str) -> None:
        record = self.record(name)
        with contextlib.suppress(OSError):
            if record.find():
                record.update(gone=True)

    def refresh(self) -> None:
        """Opening a folder makes NFS drop what it has cached about the names in it."""
        for folder in (self.path, self.state):
            with contextlib.suppress(OSError):
                next(folder.iterdir(), None)

    def shared_memory(self, launch_id: str) -> Path:
        """The inode tells a run from a copy of its folder."""
        return Path("/dev/shm", f"launch-{uuid.UUID(launch_id).hex}-{self.state.stat().st_ino}")

    def sockets(self, launch_id: str) -> Path:
        """Not in the run folder, since a socket's path ends at 107 bytes."""
        return self.shared_memory(launch_id).with_suffix(".sockets")

    def remove_shared_memory(self) -> None:
        with contextlib.suppress(InputError, FileNotFoundError):
            launch_id = self.read_run().launch_id
            shutil.rmtree(self.sockets(launch_id), ignore_errors=True)
            self.shared_memory(launch_id).unlink(missing_ok=True)

    def write_keys(self, keys: Sequence[str]) -> None:
        self.keys.unlink(missing_ok=True)
        with open(self.keys, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            if os.fstat(file.fileno()).st_mode & 0o077:
                raise InputError(f"--log: the file system of {self.path} cannot keep the run's keys from other users")
            json.dump(keys, file)

    def read_keys(self) -> list[str]:
        try:
            return json.loads(self.keys.read_bytes())
        except OSError as error:
            raise InputError(f"cannot read the run's keys, {self.keys}: {error.strerror}") from None

    def count_start(self, name: str) -> int:
        """How often this process has started before, over all resumes. It keeps their random streams apart."""
        record = Record(self.state / f"{name}-starts.json", Starts)
        earlier = record.read().starts
        record.write(Starts(earlier + 1))
        return earlier

    def checkpoint_steps(self) -> list[int]:
        names = (re.fullmatch(r"step-(\d+)\.pt", path.name) for path in self.checkpoints.glob("*.pt"))
        return sorted(int(name[1]) for name in names if name)

    def unscored_steps(self) -> list[int]:
        return sorted(int(path.stem) for path in self.state.glob("*.unscored"))

    def live_processes(self) -> dict[str, int]:
        """Process ids by name, of those on this machine."""
        names = (path.name.partition("@")[0] for path in self.state.glob(self.lock("*").path.name))
        return {name: pid for name in names if (pid := self.lock(name).holder()) is not None}

    def contents(self) -> tuple[list[Path], list[Path]]:
        """What a run made here, children before their folders, and what else is here."""
        own: list[Path] = []
        foreign: list[Path] = []
        folders = [self.path] if self.path.is_dir() else []
        for folder in folders:
            for path in entries(folder):
                is_own = _OWN_FILES.fullmatch(path.relative_to(self.path).as_posix()) and not path.is_symlink()
                (own if is_own else foreign).append(path)
                if is_own and path.is_dir():
                    folders.append(path)
        return own[::-1], foreign

    def read_run(self) -> Manifest:
        try:
            values = json.loads(self.run_json.read_bytes())
            check_format(values["format"], self.run_json)
            own = json.loads(os.environ.get(OVERRIDES, "{}"))
            interface = own.pop("interface", values["interface"])
            settings = Settings.from_json(values["settings"] | own)
            code, earlier = (
                tuple(CodeVersion(**each) for each in values.get(key, ())) for key in ("code", "earlier_code")
            )
            place, fast_paths = (tuple(values["hosts"]), interface), tuple(values.get("fast_paths", ()))
            return Manifest(settings, values["launch_id"], values["versions"], *place, code, earlier, fast_paths)
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(f"{self.path} holds no run") from None
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"cannot read {self.run_json}: {error!r}") from None

    def write_run(self, run: Manifest) -> None:
        text = json.dumps({"format": FORMAT, **vars(run), "settings": run.settings.to_json()}, indent=2, default=vars)
        write_atomically(self.run_json, os.fsencode(text + "\n"))

    def ending(self) -> Ending | None:
        """How the run ends, once that is decided. Every process watches this."""
        return self._ending.find()

    def end(self, ending: Ending) -> None:
        """The first ending stands, except that a run is not finished until its last checkpoint is scored."""
        earlier = self.ending()
        if earlier is None or (earlier.state == "finished" and self.unscored_steps()):
            self._ending.write(ending)

    def clear_ending(self) -> None:
        self._ending.write(None)

    def has_updated(self) -> bool:
        ending = self.ending()
        return self.progress.read().updates > 0 or (ending is not None and ending.state == "finished")

    def is_over(self) -> bool:
        """Whether nothing is left to do, not even for the tester."""
        ending = self.ending()
        return ending is not None and not (ending.state == "finished" and self.unscored_steps())
