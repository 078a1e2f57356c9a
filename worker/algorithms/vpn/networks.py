"""The networks that VPN can plan with on any task: the paper's, and a general one."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from worker.algorithms.parts.action_values import ActionValuePolicy, huber
from worker.algorithms.vpn.beam import plan_in_beam
from worker.algorithms.vpn.config import VPNOptions
from worker.algorithms.vpn.planning import FLOATS_PER_PASS, Expansion, best_line, plan
from worker.envs.task import Task
from worker.nets.general_model import Consistency, Dynamics, Embedding, Readout
from worker.nets.layers import Head
from worker.nets.model import Outcome, Transition
from worker.rollouts import Steps
from worker.settings import Settings

MEAN_RATE_OF_ALL_WORKERS = 0.1


class PlanningNetwork(ActionValuePolicy):
    options: VPNOptions
    value: nn.Module

    @property
    def branch(self) -> tuple[int, ...]:
        return self.options.branch if self.training else self.options.eval_branch or self.options.branch

    def action_values(self, states: Tensor, legal: Tensor | None = None) -> Tensor:
        return self._planned(self.embed(states), self.branch, legal)

    def intended_options(self, state: Tensor) -> list[int]:
        return best_line(self.expand, self._planned, self.embed(state), self.branch)

    def _planned(self, states: Tensor, branch: Sequence[int], legal: Tensor | None = None) -> Tensor:
        search = partial(plan_in_beam, width=self.options.beam) if self.options.beam and len(branch) > 1 else plan
        return search(self.expand, states, branch, self.task.action_size, legal, self.floats_per_pass(states))

    def floats_per_pass(self, states: Tensor) -> int:
        return FLOATS_PER_PASS

    def embed(self, encoded: Tensor) -> Tensor:
        """The states that the model works on."""
        return encoded

    @abstractmethod
    def expand(self, states: Tensor) -> Expansion: ...

    @abstractmethod
    def predict(self, states: Tensor, steps: Steps) -> tuple[Tensor, dict[str, Tensor]]:
        """The predicted states after `steps`, and the summed losses of all else that was predicted of them."""

    @abstractmethod
    def value_loss(self, next_states: Tensor, steps: Steps, next_returns: Tensor) -> Tensor: ...


class PaperNetwork(PlanningNetwork):
    """States are whatever best predicts rewards and values."""

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        self.transition = Transition(self.encoder.shape, task.action_size)
        self.outcome = Outcome(self.encoder.shape, task.action_size, settings.dim)
        self.value = Head(self.encoder.shape, settings.dim)

    def expand(self, states: Tensor) -> Expansion:
        rewards, durations = self.outcome(states)
        next_states = self.transition(states)
        return _by_state(len(states), rewards, self.settings.gamma**durations, self.value(next_states), next_states)

    def predict(self, states: Tensor, steps: Steps) -> tuple[Tensor, dict[str, Tensor]]:
        rewards, durations = self.outcome(states, steps.actions)
        losses = {"reward": self.error(rewards, steps.rewards), "duration": huber(durations, steps.durations)}
        return self.transition(states, steps.actions), losses

    def value_loss(self, next_states: Tensor, steps: Steps, next_returns: Tensor) -> Tensor:
        """A terminal state is trained towards 0, as the planner has no other sign of the end."""
        return self.error(self.value(next_states), next_returns)


class GeneralNetwork(PlanningNetwork):
    """As in the paper, every loss shapes the states. It also predicts an episode's end, and its own next state."""

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        self.embedding = Embedding(self.encoder, settings.dim, self.options.flat_dim)
        space = self.embedding.space
        self.dynamics = Dynamics(space, self.options.core_layers, task.action_size, self.options.option_heads)
        self.value = Readout(space, self.options.core_layers, 1)
        self.consistency = Consistency(space, MEAN_RATE_OF_ALL_WORKERS / settings.num_workers)

    def embed(self, encoded: Tensor) -> Tensor:
        with self.precision(encoded):
            return self.embedding(encoded)

    def expand(self, states: Tensor) -> Expansion:
        with self.precision(states):
            prediction = self.dynamics(states)
            values = self.value(prediction.states)[:, 0]
        discounts = expected_discounts(prediction.continue_logit, prediction.duration, self.settings.gamma)
        return _by_state(len(states), prediction.reward, discounts, values, prediction.states)

    def predict(self, states: Tensor, steps: Steps) -> tuple[Tensor, dict[str, Tensor]]:
        with self.precision(states):
            prediction = self.dynamics(states, steps.actions)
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


def _by_state(count: int, *parts: Tensor) -> Expansion:
    """From rows that lie option by option."""
    return Expansion(*(part.unflatten(0, (-1, count)).transpose(0, 1) for part in parts))


def expected_discounts(continue_logit: Tensor, durations: Tensor, gamma: float) -> Tensor:
    return continue_logit.sigmoid() * gamma ** durations.clamp(min=1)


def outcome_losses(rewards: Tensor, durations: Tensor, continue_logit: Tensor, steps: Steps) -> dict[str, Tensor]:
    return {
        # Squared, so that an uncertain reward is predicted by its mean.
        "reward": F.mse_loss(rewards, steps.rewards, reduction="sum") / 2,
        "duration": huber(durations, steps.durations),
        "end": F.binary_cross_entropy_with_logits(-continue_logit, steps.terminated.float(), reduction="sum"),
    }
