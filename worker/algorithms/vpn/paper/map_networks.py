"""The networks that plan on Collect's map."""

from collections.abc import Callable
from typing import Generic, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

from worker.algorithms.parts.action_values import huber
from worker.algorithms.vpn.paper.networks import PlanningNetwork
from worker.algorithms.vpn.paper.planning import Expansion
from worker.envs.task import Task
from worker.nets.bodies import DEFAULT_WIDTHS
from worker.nets.chance_model import ChanceDynamics
from worker.nets.general_model import MEAN_RATE_OF_ALL_WORKERS, expected_discounts, outcome_losses
from worker.nets.geometry import centred_shape
from worker.nets.map_model import MapDynamics, MapMoves, MapValue
from worker.rollouts import Steps
from worker.settings import Settings

_NEGLIGIBLE_ODDS = 0.05
"""Against an option's likeliest outcome. Leaving out the rarer ones spares most of the values."""

D = TypeVar("D", bound=MapMoves)


class OnTheMap(PlanningNetwork, Generic[D]):
    """States are agent-centred maps. A consistency loss keeps predictions exact enough to plan deep."""

    def __init__(self, task: Task, settings: Settings, dynamics: Callable[[int, int, float], D]) -> None:
        super().__init__(task, settings)
        side, mean_rate = centred_shape(task.image_shape[1])[1], MEAN_RATE_OF_ALL_WORKERS / settings.num_workers
        self.dynamics = dynamics(side, task.vector_size, mean_rate)
        self.value = MapValue(side, task.vector_size, settings.h_dim or DEFAULT_WIDTHS, mean_rate)

    def value_loss(self, next_states: Tensor, steps: Steps, next_returns: Tensor) -> Tensor:
        """The predicted discount stands for the end, so the value is that of going on."""
        continues = ~steps.terminated
        return self.error(self.value(next_states[continues]), next_returns[continues])


class MapNetwork(OnTheMap[MapDynamics]):
    """It plans as if every option had its likeliest outcome."""

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings, MapDynamics)

    def expand(self, states: Tensor) -> Expansion:
        options = torch.arange(self.task.action_size, device=states.device).expand(len(states), -1)
        prediction = self.dynamics(states, options)
        next_states = self.dynamics.next_states(states, options, prediction)
        discounts = expected_discounts(prediction.continue_logit, prediction.duration, self.settings.gamma)
        return Expansion(
            prediction.reward, discounts, self.value(next_states.flatten(0, 1)).view_as(options), next_states
        )

    def predict(self, states: Tensor, steps: Steps) -> tuple[Tensor, dict[str, Tensor]]:
        options, real = steps.actions[:, None], self.encoder.perceive(steps.next_observations)
        prediction = self.dynamics(states, options)
        losses = outcome_losses(
            prediction.reward[:, 0], prediction.duration[:, 0], prediction.continue_logit[:, 0], steps
        )
        losses["consistency"] = self.dynamics.consistency_loss(states, options, prediction, real)
        return self.dynamics.next_states(states, options, prediction)[:, 0], losses


class ChanceNetwork(OnTheMap[ChanceDynamics]):
    """It weighs all of an option's outcomes, and plans on from the likeliest."""

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings, ChanceDynamics)

    def expand(self, states: Tensor) -> Expansion:
        """What the other outcomes are worth counts as reward, and the likeliest one's probability as discount."""
        options = torch.arange(self.task.action_size, device=states.device).expand(len(states), -1)
        outcomes = self.dynamics(states, options)
        chances = outcomes.logit.softmax(2)
        highest, likeliest = chances.max(2, keepdim=True)
        chances = F.normalize(chances * (chances >= _NEGLIGIBLE_ODDS * highest), 1, dim=2)
        row, option, outcome = likely = chances.nonzero(as_tuple=True)
        next_states = self.dynamics.next_states(states, row, option, outcome, outcomes.vector_change[likely])
        values = torch.zeros_like(chances).index_put(likely, self.value(next_states))
        discounts = chances * expected_discounts(outcomes.continue_logit, outcomes.duration, self.settings.gamma)
        earned = chances * outcomes.reward + (discounts * values).scatter(2, likeliest, 0.0)
        discounts, values = (part.gather(2, likeliest)[..., 0] for part in (discounts, values))
        next_states = next_states[outcome == likeliest[row, option, 0]].unflatten(0, options.shape)
        return Expansion(earned.sum(2), discounts, values, next_states)

    def predict(self, states: Tensor, steps: Steps) -> tuple[Tensor, dict[str, Tensor]]:
        """Only the outcome that came about is trained, and the value learns on the state that follows it."""
        rows = torch.arange(len(states), device=states.device)
        outcomes = self.dynamics(states, steps.actions[:, None])
        actual, changes = self.dynamics.observed(states, steps.actions, self.encoder.perceive(steps.next_observations))
        own = outcomes.at(rows, 0, actual)
        losses = outcome_losses(own.reward, own.duration, own.continue_logit, steps)
        surprise = F.cross_entropy(outcomes.logit[:, 0], actual, reduction="sum")
        losses["consistency"] = surprise + huber(own.vector_change, changes)
        return self.dynamics.next_states(states, rows, steps.actions, actual, own.vector_change), losses
