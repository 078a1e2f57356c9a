"""The two networks that VPN can plan with: the paper's, and one that works on Collect's map."""

from abc import abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from worker.algorithms.parts.action_values import ActionValuePolicy, huber
from worker.algorithms.vpn.planning import Expansion, best_line, plan
from worker.config.settings import Settings
from worker.envs.task import Task
from worker.nets.encoder import DEFAULT_WIDTHS
from worker.nets.geometry import centred_shape
from worker.nets.layers import Head
from worker.nets.map_model import MapDynamics, MapValue
from worker.nets.model import Outcome, Transition
from worker.rollouts import Steps

_MEAN_RATE_OF_ALL_WORKERS = 0.1


class PlanningNetwork(ActionValuePolicy):
    value: nn.Module

    def action_values(self, states: Tensor, legal: Tensor | None = None) -> Tensor:
        return plan(self.expand, states, self.settings.branch, self.task.action_size, legal)

    def intended_options(self, state: Tensor) -> list[int]:
        return best_line(self.expand, state, self.settings.branch, self.task.action_size)

    @abstractmethod
    def expand(self, states: Tensor) -> Expansion: ...

    @abstractmethod
    def predict(self, states: Tensor, steps: Steps) -> tuple[Tensor, dict[str, Tensor]]:
        """The predicted states after `steps`, and the summed losses of all else that was predicted of them."""

    @abstractmethod
    def value_loss(self, next_states: Tensor, steps: Steps, next_returns: Tensor) -> Tensor: ...


class AbstractNetwork(PlanningNetwork):
    """States are whatever best predicts rewards and values."""

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        self.transition = Transition(self.encoder.shape, task.action_size, settings.kernels)
        self.outcome = Outcome(self.encoder.shape, task.action_size, settings.dim, settings.kernels)
        self.value = Head(self.encoder.shape, settings.dim)

    def expand(self, states: Tensor) -> Expansion:
        rewards, durations = self.outcome(states)
        next_states = self.transition(states)
        parts = (rewards, self.settings.gamma**durations, self.value(next_states), next_states)
        return Expansion(*(part.unflatten(0, (-1, len(states))).transpose(0, 1) for part in parts))

    def predict(self, states: Tensor, steps: Steps) -> tuple[Tensor, dict[str, Tensor]]:
        rewards, durations = self.outcome(states, steps.actions)
        losses = {"reward": huber(rewards, steps.rewards), "duration": huber(durations, steps.durations)}
        return self.transition(states, steps.actions), losses

    def value_loss(self, next_states: Tensor, steps: Steps, next_returns: Tensor) -> Tensor:
        """A terminal state is trained towards 0, as the planner has no other sign of the end."""
        return huber(self.value(next_states), next_returns)


class MapNetwork(PlanningNetwork):
    """States are agent-centred maps. A consistency loss keeps predictions exact enough to plan deep."""

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        side, mean_rate = centred_shape(task.image_shape[1])[1], _MEAN_RATE_OF_ALL_WORKERS / settings.num_workers
        self.dynamics = MapDynamics(side, task.vector_size, mean_rate)
        self.value = MapValue(side, task.vector_size, settings.h_dim or DEFAULT_WIDTHS, mean_rate)

    def expand(self, states: Tensor) -> Expansion:
        options = torch.arange(self.task.action_size, device=states.device).expand(len(states), -1)
        prediction = self.dynamics(states, options)
        next_states = self.dynamics.next_states(states, options, prediction)
        discounts = prediction.goes_on.sigmoid() * self.settings.gamma ** prediction.duration.clamp(min=1)
        return Expansion(
            prediction.reward, discounts, self.value(next_states.flatten(0, 1)).view_as(options), next_states
        )

    def predict(self, states: Tensor, steps: Steps) -> tuple[Tensor, dict[str, Tensor]]:
        options, real = steps.actions[:, None], self.encoder.perceive(steps.next_observations)
        prediction = self.dynamics(states, options)
        losses = {
            # Squared, so that an uncertain reward is predicted by its mean.
            "reward": F.mse_loss(prediction.reward[:, 0], steps.rewards, reduction="sum") / 2,
            "duration": huber(prediction.duration[:, 0], steps.durations),
            "end": F.binary_cross_entropy_with_logits(
                -prediction.goes_on[:, 0], steps.terminated.float(), reduction="sum"
            ),
            "consistency": self.dynamics.consistency_loss(states, options, prediction, real),
        }
        return self.dynamics.next_states(states, options, prediction)[:, 0], losses

    def value_loss(self, next_states: Tensor, steps: Steps, next_returns: Tensor) -> Tensor:
        """The predicted discount stands for the end, so the value is that of going on."""
        goes_on = ~steps.terminated
        return huber(self.value(next_states[goes_on]), next_returns[goes_on])
