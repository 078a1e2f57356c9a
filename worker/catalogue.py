"""The built-in algorithms, described without importing them or torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Entry:
    learner: str
    """Where its `Learner` class is, as module:Name."""
    actions: tuple[str, ...]
    """The kinds of action space that it can handle."""
    plans: bool = False
    """It searches a tree shaped by --branch, and keeps a buffer of --buf steps."""


ALGORITHMS = {
    "A3C": Entry("worker.algorithms.a3c:A3C", ("Discrete", "Box")),
    "Q": Entry("worker.algorithms.q:Q", ("Discrete",)),
    "VPN": Entry("worker.algorithms.vpn:VPN", ("Discrete",), plans=True),
}


def entry(name: str) -> Entry:
    """A user's own algorithm is trusted to refuse what it cannot handle."""
    return ALGORITHMS.get(name) or Entry(name, ("Discrete", "Box"))
