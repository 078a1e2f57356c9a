"""What clients and shards say to each other."""

import math
from dataclasses import dataclass, field, replace

from torch import Tensor

from ps.rules import Grouped, Rule
from ps.wire import sendable

_WEIGHTS_WORTH_A_SHARD = 2**16

Vectors = dict[str, Tensor]
Metrics = dict[str, tuple[float, float]]
"""A sum and a count by name, so that means from many clients merge exactly."""


def merge_metrics(into: Metrics, more: Metrics) -> None:
    for name, (total, count) in more.items():
        old_total, old_count = into.get(name, (0.0, 0.0))
        into[name] = (old_total + total, old_count + count)


@sendable
class Unavailable(Exception):
    """The call was not answered by a whole, consistent set of shards."""


@sendable
class NotLoaded(Unavailable):
    """The shards answer, but one is empty or was loaded anew."""


@sendable
@dataclass(frozen=True)
class Follower:
    """A vector that moves `rate` of the way to `source`: every `period` steps or, with 0, at every update."""

    source: str
    period: int = 0
    rate: float = 1.0

    def is_due(self, before: "Progress", after: "Progress") -> bool:
        if not self.period:
            return before.updates != after.updates
        return before.step // self.period != after.step // self.period


@sendable
@dataclass(frozen=True)
class Layout:
    sizes: dict[str, int]
    """The vectors that take gradients."""
    rules: dict[str, Rule]
    followers: dict[str, Follower] = field(default_factory=dict)
    dtypes: dict[str, str] = field(default_factory=dict)
    """As torch names them. A vector that has none here is float32."""

    def slots(self, name: str) -> list[str]:
        return [f"{name}/{slot}" for slot in self.rules[name].slots]

    def shards(self, servers: int) -> int:
        """How many of the servers to use. On smaller slices, a call costs more than the update that it brings."""
        return max(1, min(servers, math.ceil(sum(self.sizes.values()) / _WEIGHTS_WORTH_A_SHARD)))

    def of_shard(self, index: int, count: int) -> "Layout":
        rules = dict(self.rules)
        for name, rule in self.rules.items():
            if isinstance(rule, Grouped):
                size, longer = divmod(self.sizes[name], count)  # As `tensor_split` cuts.
                rules[name] = rule.within(*(each * size + min(each, longer) for each in (index, index + 1)))
        return replace(self, rules=rules)

    def stored_sizes(self) -> dict[str, int]:
        """Every vector that a snapshot holds."""
        slots = {slot: size for name, size in self.sizes.items() for slot in self.slots(name)}
        return self.sizes | slots | {name: self.sizes[f.source] for name, f in self.followers.items()}


@sendable
@dataclass(frozen=True)
class Progress:
    step: int = 0
    updates: int = 0
    skipped: int = 0
    """Gradients that were dropped for not being finite."""
    seconds: float = 0.0
    """Training time. The clock stands from a load until a push, or a pull that starts it."""


@sendable
@dataclass(frozen=True)
class Push:
    gradients: Vectors | None
    """None counts a skipped update. Empty only adds the steps and metrics."""
    lr: float | tuple[float | None, ...] = 0.0
    """Several are for a `Grouped` rule."""
    steps: int = 0
    metrics: Metrics = field(default_factory=dict)


@sendable
@dataclass(frozen=True)
class Stamp:
    """Where a shard stood when it replied."""

    generation: str
    """Names the load that the shard's contents descend from. Shards belong together when it is equal."""
    progress: Progress


@sendable
@dataclass(frozen=True)
class Reply:
    stamp: Stamp
    vectors: Vectors = field(default_factory=dict)
    metrics: Metrics = field(default_factory=dict)


@dataclass(frozen=True)
class Snapshot:
    """Everything that the servers hold, unsharded."""

    vectors: Vectors
    progress: Progress
