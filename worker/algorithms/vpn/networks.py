"""VPN's general network. It is given observations and rewards, and nothing about any task."""

import math

from torch import Tensor

from worker.algorithms.vpn.beam import search_in_beam, weighed_in_beam
from worker.algorithms.vpn.config import VPNOptions
from worker.algorithms.vpn.passes import in_passes
from worker.algorithms.vpn.planner import Planner, WeighedAction
from worker.algorithms.vpn.search import Nodes, search
from worker.envs.task import Task
from worker.nets.core_layout import CoreLayout
from worker.nets.general_model import (
    MEAN_RATE_OF_ALL_WORKERS,
    Consistency,
    Dynamics,
    Embedding,
    Prediction,
    Readout,
    expected_discounts,
)
from worker.rollouts import Rollout
from worker.settings import Settings

_ADVANTAGE_SCALE = 0.3
"""The gaps between actions are far smaller than values, and the noise of learning them has to be so too."""
_FLOATS_PER_PASS = 4_000_000


class GeneralNetwork(Planner):
    options: VPNOptions

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        layout = CoreLayout.of(settings)
        self.embedding = Embedding(self.encoder, settings.dim, layout)
        space = self.embedding.space
        self.dynamics = Dynamics(space, task.action_size, layout)
        self._outputs = [1, 1, task.action_size, task.mask_size]
        self.readout = Readout(space, layout.layers, sum(self._outputs))
        self.consistency = Consistency(space, MEAN_RATE_OF_ALL_WORKERS / settings.num_workers)

    def action_values(self, states: Tensor, legal: Tensor | None = None) -> Tensor:
        def planned(states: Tensor, legal: Tensor | None) -> Tensor:
            roots = self.nodes(states)._replace(legal=legal)
            if self.beam:
                return search_in_beam(self, roots, self.branch, self.beam)
            return search(self, roots, self.branch).q_values

        leaves = self.beam or math.prod(min(kept, self.task.action_size) for kept in self.branch)
        return in_passes(planned, self.embed(states), legal, leaves, _FLOATS_PER_PASS)

    def weighed_actions(self, state: Tensor, legal: Tensor | None) -> list[WeighedAction]:
        root = self.nodes(self.embed(state))._replace(legal=legal)
        if self.beam:
            return weighed_in_beam(self, root, self.branch, self.beam)
        return search(self, root, self.branch).weighed_at(0)

    def embed(self, encoded: Tensor) -> Tensor:
        with self.precision(encoded):
            return self.embedding(encoded)

    def observed(self, rollout: Rollout) -> Nodes:
        """A row for each observation, time by time."""
        encoded, _ = self.encoder.unroll(rollout, rollout.starts | True)
        return self.nodes(self.embed(encoded))._replace(legal=self.task.legal(rollout.vectors.flatten(0, 1)))

    def nodes(self, states: Tensor) -> Nodes:
        return self.nodes_and_legal_logits(states)[0]

    def nodes_and_legal_logits(self, states: Tensor) -> tuple[Nodes, Tensor]:
        """An action counts as legal if it is more likely so than not, and the likeliest one always does."""
        with self.precision(states):
            values, mean_gaps, advantages, logits = self.readout(states).split(self._outputs, 1)
        q_values = values + mean_gaps + _ADVANTAGE_SCALE * (advantages - advantages.mean(1, keepdim=True))
        legal = logits >= logits.amax(1, keepdim=True).clamp(max=0) if self.task.is_masked else None
        return Nodes(states, values[:, 0], q_values, legal), logits

    def predict(self, states: Tensor, actions: Tensor) -> Prediction:
        """`actions` are [k, N]."""
        with self.precision(states):
            return self.dynamics(states, actions)

    def expand(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Nodes]:
        step = self.predict(states, actions)
        discounts = expected_discounts(step.continue_logit, step.duration, self.settings.gamma, shortest=0)
        return step.reward, discounts, self.nodes(step.states)
