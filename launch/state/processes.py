"""The state of each process of a run: as the kernel sees it on this machine, and as reported from the others."""

from dataclasses import dataclass, replace

from launch.backends.plan import process_names
from launch.backends.signalling import find, is_frozen
from worker.run.folder import RunFolder, is_joined
from worker.run.state import ProcessReport, Supervision
from worker.settings import Settings


@dataclass(frozen=True)
class ProcessStatus:
    name: str
    pid: int | None
    state: str
    """starting, running, frozen, dead, exited, or lost with its host."""
    restarts: int
    cpu: float
    memory: int
    host: str | None = None
    """Where it runs, and so where `pid` means something."""


def read_processes(
    folder: RunFolder, settings: Settings, supervision: Supervision, is_live: bool, absent: str
) -> list[ProcessStatus]:
    """`absent` is the state of a process that does not run."""
    found: dict[str, ProcessStatus | None] = dict.fromkeys(process_names(settings))
    for agent, assignment in folder.assignments().items():
        state = supervision.agents.get(agent, "starting")
        # Until the monitor has heard from an agent, the report may be that of an earlier one.
        is_heard = state == "running" or (is_joined(agent) and state != "lost")
        is_present = is_live and is_heard and folder.is_running(agent)
        if is_present or not is_joined(agent):
            report = folder.report(agent).read()
            otherwise = state if is_live and absent != "exited" and state != "running" else absent
            for name in assignment.names:
                found[name] = _as_reported(name, report.of(name), assignment.host, is_present, otherwise)

    host = folder.home.read().host
    locks = folder.live_processes() if folder.is_home() else None
    is_supervised = is_live and (locks is None or "monitor" in locks)
    for name in [name for name, process in found.items() if not process]:
        seen = supervision.of(name)
        found[name] = process = _as_reported(name, seen, host, is_supervised, absent)
        if locks is not None:
            found[name] = _as_the_kernel_sees(folder, process, locks.get(name), "exited" if seen.given_up else absent)
    return [process for process in found.values() if process]


def _as_reported(name: str, seen: ProcessReport, host: str | None, is_current: bool, absent: str) -> ProcessStatus:
    if not is_current:
        return ProcessStatus(name, None, absent, seen.restarts, 0.0, 0, host)
    return ProcessStatus(name, seen.pid, seen.state, seen.restarts, seen.cpu, seen.memory, host)


def _as_the_kernel_sees(folder: RunFolder, reported: ProcessStatus, pid: int | None, absent: str) -> ProcessStatus:
    process = find(pid)
    if not process:
        return replace(reported, pid=None, state=absent, cpu=0.0, memory=0)
    facts = folder.record(reported.name).read()
    is_ready = facts.ready and facts.pid == pid
    return replace(reported, pid=pid, state="frozen" if is_frozen(process) else "running" if is_ready else "starting")
