"""The general core without Q-values of its own, as runs stored in format 1 have it."""

import torch
from torch import Tensor

from worker.algorithms.vpn.paper.networks import PlanningNetwork, by_state
from worker.algorithms.vpn.paper.planning import Expansion
from worker.envs.task import Task
from worker.nets.core_layout import CoreLayout
from worker.nets.general_model import (
    MEAN_RATE_OF_ALL_WORKERS,
    Consistency,
    Dynamics,
    Embedding,
    Readout,
    expected_discounts,
    outcome_losses,
)
from worker.rollouts import Steps
from worker.settings import Settings


class OnlineGeneralNetwork(PlanningNetwork):
    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        layout = CoreLayout.of(settings)
        self.embedding = Embedding(self.encoder, settings.dim, layout)
        space = self.embedding.space
        self.dynamics = Dynamics(space, task.action_size, layout)
        self.value = Readout(space, layout.layers, 1)
        self.consistency = Consistency(space, MEAN_RATE_OF_ALL_WORKERS / settings.num_workers)

    def embed(self, encoded: Tensor) -> Tensor:
        with self.precision(encoded):
            return self.embedding(encoded)

    def expand(self, states: Tensor) -> Expansion:
        with self.precision(states):
            prediction = self.dynamics(states)
            values = self.value(prediction.states)[:, 0]
        discounts = expected_discounts(prediction.continue_logit, prediction.duration, self.settings.gamma)
        return by_state(len(states), prediction.reward, discounts, values, prediction.states)

    def predict(self, states: Tensor, steps: Steps) -> tuple[Tensor, dict[str, Tensor]]:
        with self.precision(states):
            prediction = self.dynamics(states, steps.actions[None])
        losses = outcome_losses(prediction.reward, prediction.duration, prediction.continue_logit, steps)
        # With an LSTM, a state also depends on what came before its observation.
        if self.options.consistency_coef and not self.encoder.is_recurrent:
            continues = ~steps.terminated
            with torch.no_grad():
                observed = self.embed(self.encoder.perceive(steps.next_observations[continues]))
            # It trains the change. Through the state, it would teach the encoder to ignore whatever moves.
            changed = prediction.states + (states.detach() - states)
            losses["consistency"] = self.consistency(changed[continues], observed)
        return prediction.states, losses

    def value_loss(self, next_states: Tensor, steps: Steps, next_returns: Tensor) -> Tensor:
        """The predicted discount stands for the end, so the value is that of going on."""
        with self.precision(next_states):
            values = self.value(next_states)[:, 0]
        return self.error(values[~steps.terminated], next_returns[~steps.terminated])
