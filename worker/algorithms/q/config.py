"""Q's config."""

from dataclasses import dataclass

from worker.algorithms.parts.value_options import ActionValueOptions
from worker.algorithms.spec import AlgorithmSpec
from worker.common.action_kinds import Actions
from worker.common.flags import option


@dataclass(kw_only=True)
class QOptions(ActionValueOptions):
    centre_advantages: bool = option(False, "Train advantages relative to what the ε-greedy policy expects.")


Q = AlgorithmSpec("worker.algorithms.q.learner:Q", (Actions.DISCRETE,), QOptions)
