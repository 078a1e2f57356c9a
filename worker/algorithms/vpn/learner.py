"""Value Prediction Network (Oh, Singh and Lee, 2017)."""

from collections import defaultdict
from collections.abc import Callable

from torch import Tensor

from worker.actor import Actor
from worker.algorithms.base import Update, weighted_sum
from worker.algorithms.parts.action_values import ActionValueLearner
from worker.algorithms.vpn.networks import AbstractNetwork, MapNetwork, PlanningNetwork
from worker.algorithms.vpn.random_buffer import RandomBuffer
from worker.config.settings import Settings
from worker.envs.task import Task
from worker.rollouts import Rollout


class VPN(ActionValueLearner[PlanningNetwork]):
    @staticmethod
    def make_policy(task: Task, settings: Settings) -> PlanningNetwork:
        return MapNetwork(task, settings) if settings.model == "MAP" else AbstractNetwork(task, settings)

    def __init__(self, policy: PlanningNetwork, target: PlanningNetwork, make_actor: Callable[[str], Actor]) -> None:
        super().__init__(policy, target, make_actor)
        share = self.settings.buf // self.settings.num_workers
        self.buffer = RandomBuffer(make_actor("buffer"), share, self.settings.t_max) if self.settings.buf else None

    def loss(self, rollout: Rollout) -> Update:
        """Huber(V(predicted s′) − return) + outcome_coef · the errors of all else that the model predicts"""
        returns, next_returns = self.returns(rollout)
        losses = self._prediction_losses(rollout, next_returns)
        if self.buffer:
            random = self.policy.with_scaled_rewards(self.buffer.sample(rollout.valid.shape[1]))
            for name, loss in self._prediction_losses(random).items():
                losses[name] = losses[name] + loss
        outcomes = dict.fromkeys(losses.keys() - {"value"}, self.settings.outcome_coef)
        return weighted_sum(losses, int(rollout.valid.sum()), **outcomes).with_means(value=returns[rollout.valid])

    def _prediction_losses(self, rollout: Rollout, next_returns: Tensor | None = None) -> dict[str, Tensor]:
        """From every observed state, unroll the model along the options taken, and compare with what followed."""
        policy, starts = self.policy, rollout.starts
        states, _ = policy.encoder.unroll(rollout, starts)
        time, env = starts.nonzero(as_tuple=True)
        losses: dict[str, Tensor] = defaultdict(lambda: rollout.rewards.new_zeros(()))
        for _ in range(self.settings.prediction_step):
            steps = rollout.steps(time, env)
            states, outcome_losses = policy.predict(states, steps)
            for name, loss in outcome_losses.items():
                losses[name] += loss
            if next_returns is not None:
                losses["value"] += policy.value_loss(states, steps, next_returns[time, env])
            # An episode's end is followed by a step that is not valid, so no unroll crosses it.
            goes_on = starts[time + 1, env]
            states, time, env = states[goes_on], time[goes_on] + 1, env[goes_on]
            if not len(states):
                break
        return {name: loss / rollout.valid.shape[1] for name, loss in losses.items()}
