"""What an agent is told, through the run folder."""

from dataclasses import dataclass, field
from typing import Any

from worker.run.folder import RunFolder


@dataclass(frozen=True)
class Assignment:
    host: str
    names: list[str]
    attempt: int = 0
    """An agent leaves when this changes: the monitor has given it up, and starts another."""
    probe: tuple[str, int] | None = None
    """The monitor's address. A joined agent has none, since nobody could start it again if it left."""
    overrides: dict[str, Any] = field(default_factory=dict)
    dump_stacks: bool = False

    def write(self, folder: RunFolder, agent: str) -> None:
        folder.assignment(agent).write(vars(self))


def read_assignment(folder: RunFolder, agent: str) -> Assignment | None:
    values = folder.assignment(agent).read()
    return Assignment(**values) if values else None


def all_assignments(folder: RunFolder) -> dict[str, Assignment]:
    return {agent: assignment for agent in folder.agents() if (assignment := read_assignment(folder, agent))}


def is_joined(agent: str) -> bool:
    return agent.startswith("join-")
