"""The run folder: where each file of a run lies, and what its records and locks say."""

import contextlib
import re
import socket
import uuid
from collections.abc import Sequence
from pathlib import Path

from worker.common.errors import InputError
from worker.common.files import real_path
from worker.common.machine import this_machine, this_network
from worker.common.pinned import PinnedCode
from worker.run.contents import own_and_foreign
from worker.run.manifest import Manifest
from worker.run.records import Lock, Record
from worker.run.secrets import read_secret, write_secret
from worker.run.shared_memory import SHARED_MEMORY, remove_with_sockets, sockets_beside
from worker.run.state import (
    Assignment,
    BatchJob,
    Counter,
    Ending,
    EnvAttributes,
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
    Upkeep,
)


def is_joined(agent: str) -> bool:
    return agent.startswith("join-")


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
        self.update_turns = self.state / "updates.lock"
        self.env_attributes = Record(self.state / "env-attributes.json", EnvAttributes)
        self.env_fault = Record(self.state / "env-fault.json", Fault)
        self.save_request = Record(self.state / "save-request.json", SaveRequest)
        self.keys = self.state / "keys.json"
        self.code = PinnedCode(self.state / "code")
        self.tensorboard_secret = self.state / "tensorboard-secret.json"
        self.network_lock = self.state / f"network-{this_machine()}.lock"
        """The processes of this machine that are in the run's network namespace hold it."""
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

    def upkeep(self, name: str) -> Record[Upkeep]:
        return Record(self.state / f"{name}-upkeep.json", Upkeep)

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

    def identity(self, launch_id: str) -> str:
        """The inode tells a run from a copy of its folder."""
        return f"{launch_id}-{self.state.stat().st_ino}"

    def shared_memory(self, launch_id: str) -> Path:
        return SHARED_MEMORY / f"launch-{self.identity(uuid.UUID(launch_id).hex)}"

    def sockets(self, launch_id: str) -> Path:
        return sockets_beside(self.shared_memory(launch_id))

    def remove_shared_memory(self) -> None:
        with contextlib.suppress(InputError, FileNotFoundError):
            remove_with_sockets(self.shared_memory(self.read_run().launch_id))

    def write_keys(self, keys: Sequence[str]) -> None:
        write_secret(self.keys, keys)

    def read_keys(self) -> list[str]:
        return read_secret(self.keys)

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
        return own_and_foreign(self.path)

    def read_run(self) -> Manifest:
        return Manifest.load(self.run_json)

    def write_run(self, run: Manifest) -> None:
        run.save(self.run_json)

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
