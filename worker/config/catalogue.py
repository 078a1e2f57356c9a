"""The built-in algorithms. Each one's package declares it without importing torch, so that commands start quickly."""

import pkgutil

from worker.config.algorithm_spec import PLAIN_ACTIONS, AlgorithmSpec

_DECLARATIONS = (
    "a3c:A3C",
    "impala:IMPALA",
    "q:Q",
    "vpn:VPN",
    "acer:ACER",
    "sac:SAC",
    "ppo:PPO",
    "evolution:NES",
    "evolution:CMAES",
    "reinforce:REINFORCE",
    "alphazero:AlphaZero",
)
ALGORITHMS: dict[str, AlgorithmSpec] = {
    path.partition(":")[2]: pkgutil.resolve_name(f"worker.algorithms.{path}") for path in _DECLARATIONS
}
ALL_OPTIONS = tuple(dict.fromkeys(options for spec in ALGORITHMS.values() for options in spec.options))
PARTICULAR_FLAGS = set[str]().union(*(spec.flags for spec in ALGORITHMS.values()))


def spec_of(name: str) -> AlgorithmSpec:
    """A user's own algorithm is trusted to refuse what it cannot handle."""
    return ALGORITHMS.get(name) or AlgorithmSpec(name, PLAIN_ACTIONS)
