"""What an agent is told, through the run folder."""

from dataclasses import dataclass, field
from typing import Any

from worker.run.folder import RunFolder


@dataclass(frozen=True)
class Orders:
    host: str
    names: list[str]
    attempt: int = 0
    """An agent leaves when this changes: the monitor has given it up, and starts another."""
    beacon: tuple[str, int] | None = None
    """The monitor's address. A joined agent has none, since nobody could start it again if it left."""
    overrides: dict[str, Any] = field(default_factory=dict)
    dump_stacks: bool = False

    def write(self, folder: RunFolder, agent: str) -> None:
        folder.orders(agent).write(vars(self))


def read_orders(folder: RunFolder, agent: str) -> Orders | None:
    values = folder.orders(agent).read()
    return Orders(**values) if values else None


def all_orders(folder: RunFolder) -> dict[str, Orders]:
    return {agent: orders for agent in folder.agents() if (orders := read_orders(folder, agent))}


def is_joined(agent: str) -> bool:
    return agent.startswith("join-")
