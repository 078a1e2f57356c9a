"""What each record in a run's state/ holds."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Ending:
    state: Literal["finished", "stopped", "failed"]
    reason: str


KILLED = Ending("failed", "Its processes were killed. `launch resume` continues from the last checkpoint.")


@dataclass(frozen=True)
class TrainingProgress:
    """As the chief last saw it."""

    step: int = 0
    updates: int = 0
    skipped: int = 0
    seconds: float = 0.0


@dataclass(frozen=True)
class TimeSpent:
    """By a worker, over the last half minute or so."""

    shares: dict[str, float]
    """By activity."""
    awake: float
    """The share in which it had a CPU, or wanted one."""
    stepping: str
    """How its environments are stepped: in turn, in processes, or as one."""
    cores: int
    """Those of its host that it may use. Only the first worker counts them, and the idle ones."""
    idle_cores: float


@dataclass(frozen=True)
class ProcessFacts:
    """What a process publishes with each heartbeat."""

    pid: int | None = None
    machine: str | None = None
    beats: int = 0
    ready: bool = False
    gone: bool = False
    error: str | None = None
    address: str | None = None
    """Where it answers calls."""
    transport: str | None = None
    url: str | None = None
    """TensorBoard's."""
    probe: tuple[str, int] | None = None
    """Where the monitor or an agent lets other hosts test the network."""
    attempt: int | None = None
    """That of the assignment which an agent works on."""
    saving: bool = False
    has_trained: bool = False
    has_checked_best: bool = False
    """The tester has made sure that the best score is one under the current flags."""
    is_finishing: bool = False
    """The chief has saved the last checkpoint, and waits for the scores that its callbacks are yet to hear."""
    steps_per_second: float = 0.0
    training_return: float | None = None
    training_success_rate: float | None = None
    pending_since: float | None = None
    """The training time at the latest update that a worker knows of."""
    pending_steps: int = 0
    """Those that it has taken since, which the global step does not count yet."""
    pending_seconds: float = 0.0
    time_spent: dict[str, Any] | None = None
    """The fields of `TimeSpent`."""
    restore_warning: str | None = None
    save_warning: str | None = None
    notice: str | None = None
    diagnoses: list[str] = field(default_factory=list)
    """The tester's signs that the run is not learning."""

    @property
    def warnings(self) -> list[str]:
        return [text for text in (self.restore_warning, self.save_warning, self.notice, *self.diagnoses) if text]


@dataclass(frozen=True)
class ProcessReport:
    """A process as its supervisor sees it."""

    pid: int | None = None
    state: str = "starting"
    restarts: int = 0
    cpu: float = 0.0
    memory: int = 0
    given_up: bool = False


@dataclass
class Supervision:
    """What the monitor or an agent last saw."""

    processes: dict[str, ProcessReport] = field(default_factory=dict)
    has_trained: bool = False
    agents: dict[str, str] = field(default_factory=dict)
    """The state of each."""

    def __post_init__(self) -> None:
        stored: dict[str, Any] = self.processes
        self.processes = {
            name: ProcessReport(**each) if isinstance(each, dict) else each for name, each in stored.items()
        }

    def of(self, name: str) -> ProcessReport:
        return self.processes.get(name, ProcessReport())


@dataclass(frozen=True)
class Assignment:
    """The processes that a host's agent is to run."""

    host: str
    names: list[str]
    attempt: int = 0
    """An agent leaves when this changes: the monitor has given it up, and starts another."""
    probe: tuple[str, int] | None = None
    """The monitor's address. A joined agent has none, since nobody could start it again if it left."""
    overrides: dict[str, Any] = field(default_factory=dict)
    dump_stacks: bool = False


@dataclass(frozen=True)
class Home:
    """Where the monitor and the chief run. While a job waits in the queue, that is nowhere."""

    machine: str | None = None
    network: str | None = None
    host: str | None = None
    lease: str | None = None
    """New with each start. Processes of an earlier one leave when they see that."""
    vacated: bool = False


@dataclass(frozen=True)
class SaveRequest:
    """Of a server that is about to leave. The chief closes it once it has all that the servers hold."""

    is_open: bool = False


@dataclass(frozen=True)
class EnvAttributes:
    """What callbacks have set on the training environments."""

    packed: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Mirrored:
    """What a tracker has of the run."""

    id: str | None = None
    positions: dict[str, int] = field(default_factory=dict)
    """How many bytes of each event file it has for sure."""
    rows: int = 0
    """How many rows those are, for a tracker that counts them."""
    unconfirmed: list[tuple[str, int]] = field(default_factory=list)
    """The rows that it was handed since, in order, as counts by event file. A kill may have lost the last of them."""
    spool: str | None = None


@dataclass(frozen=True)
class Upkeep:
    """What has become of the replay buffer and the optimiser statistics that one process keeps for itself."""

    unsaved: str | None = None
    """Why its latest save failed. Like `unrestored`, this is a sentence that lacks the process's name."""
    unrestored: str | None = None
    saved_as: list[int] | None = None
    """The file's size and time of change, by which a reader knows that nothing has touched it since."""


@dataclass(frozen=True)
class Counter:
    count: int = 0


@dataclass(frozen=True)
class Starts:
    starts: int = 0


@dataclass(frozen=True)
class Silence:
    """Signs of life that somebody has watched standing still, which spares the next reader the wait."""

    signs: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class BatchJob:
    id: str | None = None
    script: str | None = None
    """Set if launch submitted the job itself."""


@dataclass(frozen=True)
class Fault:
    """The latest of an environment, which cost its process a restart."""

    text: str | None = None


@dataclass(frozen=True)
class Rollback:
    """Why a launch that was to replace this run gave way to it again."""

    reason: str | None = None
