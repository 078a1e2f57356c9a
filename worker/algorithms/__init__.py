"""The algorithms, to run or to subclass: `from worker.algorithms import PPO`.

Each has a folder with its config, its networks and its learner. The names here load on first use, since a config
must not bring torch with it.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from worker.algorithms.a3c.learner import A3C as A3C
    from worker.algorithms.acer.learner import ACER as ACER
    from worker.algorithms.alphazero.learner import AlphaZero as AlphaZero
    from worker.algorithms.dqn.learner import DQN as DQN
    from worker.algorithms.evolution.cmaes import CMAES as CMAES
    from worker.algorithms.evolution.nes import NES as NES
    from worker.algorithms.impala.learner import IMPALA as IMPALA
    from worker.algorithms.off_policy import OffPolicyLearner as OffPolicyLearner
    from worker.algorithms.ppo.learner import PPO as PPO
    from worker.algorithms.q.learner import Q as Q
    from worker.algorithms.reinforce.learner import REINFORCE as REINFORCE
    from worker.algorithms.sac.learner import SAC as SAC
    from worker.algorithms.td3.learner import TD3 as TD3
    from worker.algorithms.td7.learner import TD7 as TD7
    from worker.algorithms.vpn.learner import VPN as VPN
    from worker.algorithms.vpn.paper.learner import PaperVPN as PaperVPN
else:

    def __getattr__(name: str) -> Any:
        if name[0].isupper() and (spec := importlib.import_module("worker.algorithms.catalogue").ALL_SPECS.get(name)):
            return getattr(importlib.import_module(spec.path.partition(":")[0]), name)
        raise AttributeError(f"worker.algorithms has no {name!r}")
