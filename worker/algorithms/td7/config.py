"""TD7's config."""

from dataclasses import dataclass, replace

from worker.algorithms.parts.deterministic_options import DeterministicOptions
from worker.algorithms.td3.config import TD3


@dataclass(kw_only=True)
class TD7Options(DeterministicOptions):
    pass


TD7 = replace(
    TD3,
    path="worker.algorithms.td7.learner:TD7",
    options=TD7Options,
    # Half as many updates as in the paper, of twice the size: on a CPU, each has a fixed cost as large as a batch's.
    defaults={**TD3.defaults, "num_envs": 2, "batch_size": 512, "lr": 9e-4, "betas": (0.8, 0.999), "tau": 0.02}
    | {"n_step": 2, "priority_exponent": 0.4, "importance_exponent": 1.0},
)
