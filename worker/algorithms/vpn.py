"""Value Prediction Network (Oh, Singh and Lee, 2017)."""

from collections import defaultdict
from collections.abc import Callable

from torch import Tensor

from worker.actor import Actor
from worker.algorithms.action_values import ActionValueLearner, ActionValuePolicy, huber
from worker.algorithms.base import Update
from worker.algorithms.planning import Expansion, plan
from worker.algorithms.random_buffer import RandomBuffer
from worker.envs.task import Task
from worker.nets.layers import Head
from worker.nets.model import Outcome, Transition
from worker.rollouts import Rollout
from worker.settings import Settings


class ValuePredictionNetwork(ActionValuePolicy):
    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        self.transition = Transition(self.encoder.shape, task.action_size)
        self.outcome = Outcome(self.encoder.shape, task.action_size, settings.dim)
        self.value = Head(self.encoder.shape, settings.dim)

    def action_values(self, states: Tensor) -> Tensor:
        return plan(self.expand, states, self.settings.branch, self.task.action_size)

    def expand(self, states: Tensor) -> Expansion:
        rewards, durations = self.outcome(states)
        next_states = self.transition(states)
        parts = (rewards, self.settings.gamma**durations, self.value(next_states), next_states)
        return Expansion(*(part.unflatten(0, (-1, len(states))).transpose(0, 1) for part in parts))


class VPN(ActionValueLearner[ValuePredictionNetwork]):
    policy_class = ValuePredictionNetwork

    def __init__(
        self, policy: ValuePredictionNetwork, target: ValuePredictionNetwork, make_actor: Callable[[str], Actor]
    ) -> None:
        super().__init__(policy, target, make_actor)
        share = self.settings.buf // self.settings.num_workers
        self.buffer = RandomBuffer(make_actor("buffer"), share, self.settings.t_max) if self.settings.buf else None

    def loss(self, rollout: Rollout) -> Update:
        _, next_returns = self.returns(rollout)
        losses = self.prediction_losses(rollout, next_returns)
        if self.buffer:
            for name, loss in self.prediction_losses(self.buffer.sample(rollout.valid.shape[1])).items():
                losses[name] = losses[name] + loss
        total = losses["value"] + self.settings.outcome_coef * (losses["reward"] + losses["duration"])
        return Update(total, int(rollout.valid.sum()), {f"loss/{name}": loss for name, loss in losses.items()})

    def prediction_losses(self, rollout: Rollout, next_returns: Tensor | None = None) -> dict[str, Tensor]:
        """From every observed state, unroll the model along the options taken, and compare with what followed."""
        policy, starts, environments = self.policy, rollout.starts, rollout.valid.shape[1]
        states, _ = policy.encoder.unroll(rollout, starts)
        time, env = starts.nonzero(as_tuple=True)
        losses: dict[str, Tensor] = defaultdict(lambda: states.new_zeros(()))
        for steps_left in reversed(range(self.settings.prediction_step)):
            options = rollout.actions[time, env]
            rewards, durations = policy.outcome(states, options)
            losses["reward"] += huber(rewards, rollout.rewards[time, env]) / environments
            losses["duration"] += huber(durations, rollout.durations[time, env]) / environments
            if steps_left or next_returns is not None:
                states = policy.transition(states, options)
            if next_returns is not None:
                losses["value"] += huber(policy.value(states), next_returns[time, env]) / environments
            # An episode's end is followed by a step that is not valid, so no unroll crosses it.
            goes_on = starts[time + 1, env]
            states, time, env = states[goes_on], time[goes_on] + 1, env[goes_on]
        return losses
