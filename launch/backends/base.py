"""What general code asks of a back end. Here processes are background children, and other hosts are reached by ssh."""

import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

from launch.backends import ssh
from launch.backends.forking import Forked
from launch.backends.placement import check_spread, total_slots, with_home_named
from launch.backends.plan import ProcessSpec, plan
from launch.backends.spawn import spawn
from worker.common.errors import InputError
from worker.run.folder import RunFolder
from worker.run.manifest import Manifest
from worker.settings import Settings


class Job(Protocol):
    """A run's entry in a scheduler's queue. As text, it says how it stands."""

    @property
    def is_live(self) -> bool: ...

    @property
    def is_waiting(self) -> bool: ...

    @property
    def may_return(self) -> bool: ...

    def cancel(self) -> None: ...


class NameTaken(OSError):
    """Another launch was quicker to take what `with_free_names` chose."""


class Backend:
    flags: ClassVar[tuple[str, ...]] = ()
    """Those that only this back end takes."""
    whereabouts: ClassVar[str] = "in the background"
    is_scheduler: ClassVar[bool] = False
    """It chooses the machines, of which nothing is known beforehand."""
    fallback: ClassVar[str | None] = None
    """The mode to use if it is not installed and was not asked for."""
    trial_mode: ClassVar[str] = "nohup"
    """Of the trials of a sweep that runs here."""
    caller_variable: ClassVar[str] = "SSH_CONNECTION"
    """On another host, it begins with the address under which this one appears there."""
    detaches: ClassVar[bool] = False
    """Each process gets a session of its own, out of reach of the caller's terminal."""
    stop_signals: ClassVar[tuple[signal.Signals, ...]] = ()
    """Those that ask a waiting launcher to save and stop, besides SIGTERM and SIGINT."""

    def __init__(self, settings: Settings, launch_id: str = "") -> None:
        self.settings = settings
        self.launch_id = launch_id

    # Before a start

    def is_installed(self) -> bool:
        return True

    def placed(self, given: Mapping[str, Any]) -> Settings:
        """Checks the flags of placement, and fills in what follows from them."""
        settings, slots = self.settings, total_slots(self.settings.hosts)
        if slots is not None and settings.num_workers > slots:
            raise InputError(f"--hosts: {settings.num_workers} workers need as many slots, and the hosts have {slots}")
        check_spread(settings, self.hosts())
        return settings

    def with_free_names(self, given: Mapping[str, Any]) -> Settings:
        return self.settings

    def hosts(self, is_dry_run: bool = False) -> tuple[str, ...]:
        return with_home_named(self.settings.hosts)

    # Processes

    def plan(
        self, folder: RunFolder, names: Sequence[str], overrides: Mapping[str, Any] | None = None
    ) -> list[ProcessSpec]:
        return [self.adapted(spec) for spec in plan(self.settings, folder, names, overrides)]

    def adapted(self, spec: ProcessSpec) -> ProcessSpec:
        return spec

    def start(self, spec: ProcessSpec) -> int:
        """Returns the id of the process, which leads a process group of its own."""
        return spawn(spec, self.detaches)

    def show_forked(self, spec: ProcessSpec, forked: Forked) -> None:
        """Gives a process that was forked whatever `start` would have."""

    def show_log(self, name: str, log: Path) -> int | None:
        """Starts a viewer for a process that runs elsewhere, if there is a screen to show it on."""
        return None

    def watch_command(self) -> str | None:
        return None

    def notes(self, stays: bool) -> Iterator[str]:
        """For a user who has just started a run, and whose launcher `stays` with it or not."""
        yield from ()

    # Other hosts

    def shell_on(self, host: str) -> list[str]:
        """A command that runs the script on its standard input there."""
        return ssh.shell_on(host)

    def client_environment(self) -> Mapping[str, str]:
        return os.environ

    def forwarded_environment(self) -> Mapping[str, str]:
        """What that script must export."""
        return ssh.portable_environment()

    def refusal(self, host: str, status: int, said: str) -> str | None:
        """Why `shell_on` ran nothing, if its exit status and output show that."""
        return ssh.refusal(host, status, said)

    # Queues

    def batch_script(self, run: Manifest, folder: RunFolder) -> str | None:
        """What is to be submitted, unless the processes can start right here."""
        return None

    def test_submission(self, script: str) -> None:
        raise NotImplementedError

    def submit(self, folder: RunFolder) -> None:
        raise NotImplementedError

    def allocation(self) -> str | None:
        """The id of the job that this process is in."""
        return None

    def is_requeued(self, folder: RunFolder) -> bool:
        """Whether this is a later go of the very job that made the run in `folder`."""
        return False

    def after_signal(self, name: str) -> None:
        """The run was saved and stopped because its launcher received this signal."""

    def why_it_never_began(self, folder: RunFolder) -> str | None:
        return None

    @staticmethod
    def submitted_job(folder: RunFolder) -> Job | None:
        """The job that launch submitted for this run, if the queue still knows it and we are not inside it."""
        return None
