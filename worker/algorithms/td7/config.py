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
    defaults={**TD3.defaults, "dim": 192, "lr": 6e-4, "tau": 0.01, "n_step": 2, "exploration_noise": 0.15}
    | {"serial_updates": True, "priority_exponent": 0.4, "importance_exponent": 1.0},
)
