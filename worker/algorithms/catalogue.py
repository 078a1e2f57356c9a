"""The built-in algorithms. Each one's config imports no torch, so that commands start quickly."""

from dataclasses import replace
from typing import TYPE_CHECKING

from worker.algorithms.a3c.config import A3C
from worker.algorithms.acer.config import ACER
from worker.algorithms.alphazero.config import ALPHAZERO
from worker.algorithms.dqn.config import DQN
from worker.algorithms.evolution.config import CMAES, NES
from worker.algorithms.impala.config import IMPALA
from worker.algorithms.parts.replay_options import OFF_POLICY
from worker.algorithms.ppo.config import PPO
from worker.algorithms.q.config import Q
from worker.algorithms.reinforce.config import REINFORCE
from worker.algorithms.sac.config import SAC
from worker.algorithms.spec import PLAIN_ACTIONS, AlgorithmSpec, BaseOptions
from worker.algorithms.td3.config import TD3
from worker.algorithms.td7.config import TD7
from worker.algorithms.vpn.config import VPN
from worker.algorithms.vpn.paper.config import PAPER_VPN
from worker.settings import Settings

if TYPE_CHECKING:  # Gymnasium is slow to import.
    from worker.envs.family import Family
    from worker.envs.task import Task


def _by_name(*specs: AlgorithmSpec) -> dict[str, AlgorithmSpec]:
    return {spec.path.partition(":")[2]: spec for spec in specs}


ALGORITHMS = _by_name(A3C, IMPALA, Q, VPN, ACER, DQN, SAC, TD3, TD7, PPO, NES, CMAES, REINFORCE, ALPHAZERO)
ALL_SPECS = ALGORITHMS | _by_name(OFF_POLICY, PAPER_VPN)
"""Also those of the classes that --alg does not name."""
BY_HEADING = ALGORITHMS | {"VPN with the paper's core or MAP": PAPER_VPN}
"""For lists of flags."""
_FROM_SCRATCH = AlgorithmSpec("", PLAIN_ACTIONS)
"""Such an algorithm is trusted to refuse what it cannot handle."""


def spec_of(settings: Settings) -> AlgorithmSpec:
    """For a user's algorithm, that of the built-in one which it extends."""
    return ALL_SPECS.get(settings.base_alg or settings.alg, _FROM_SCRATCH)


def spec_of_class(algorithm: type) -> AlgorithmSpec:
    """That of the nearest built-in algorithm which it is or extends."""
    specs = {spec.path: spec for spec in ALL_SPECS.values()}
    paths = (f"{base.__module__}:{base.__name__}" for base in algorithm.__mro__)
    return next((specs[path] for path in paths if path in specs), _FROM_SCRATCH)


def able_algorithms(family: "Family", task: "Task") -> list[str]:
    return [
        name
        for name, spec in ALGORITHMS.items()
        if family.actions(replace(task, joins_choices=spec.joins_choices)) in spec.actions
    ]


def built_in_options(settings: Settings) -> BaseOptions:
    return spec_of(settings).options_in(settings)
