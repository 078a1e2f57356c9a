"""TD7's config."""

from dataclasses import dataclass, replace

from worker.algorithms.parts.deterministic_options import DeterministicOptions
from worker.algorithms.td3.config import TD3


@dataclass(kw_only=True)
class TD7Options(DeterministicOptions):
    @property
    def keeps_successors(self) -> bool:
        return self.n_step > 1


TD7 = replace(
    TD3,
    path="worker.algorithms.td7.learner:TD7",
    options=TD7Options,
    defaults={**TD3.defaults, "dim": 192, "activation": "elu", "tau": 0.005, "n_step": 2, "exploration_noise": 0.2}
    | {"serial_updates": True, "priority_exponent": 0.4, "importance_exponent": 1.0, "max_grad_norm": 1e4},
)
