"""Value Prediction Network as Oh, Singh and Lee (2017) train it: from each rollout once."""

from collections import defaultdict
from collections.abc import Callable

from torch import Tensor

from worker.actor import Actor
from worker.algorithms.base import Update, options_of, weighted_sum
from worker.algorithms.parts.action_values import ActionValueLearner
from worker.algorithms.vpn.paper.config import PaperVPNOptions
from worker.algorithms.vpn.paper.general_network import OnlineGeneralNetwork
from worker.algorithms.vpn.paper.map_networks import ChanceNetwork, MapNetwork
from worker.algorithms.vpn.paper.networks import PaperNetwork, PlanningNetwork
from worker.algorithms.vpn.paper.random_buffer import RandomBuffer
from worker.envs.task import Task
from worker.rollouts import Rollout
from worker.settings import Settings


class PaperVPN(ActionValueLearner[PlanningNetwork]):
    Options = PaperVPNOptions
    options: PaperVPNOptions

    @staticmethod
    def make_policy(task: Task, settings: Settings) -> PlanningNetwork:
        options: PaperVPNOptions = options_of(settings)
        if settings.model == "MAP":
            return ChanceNetwork(task, settings) if options.chance_nodes else MapNetwork(task, settings)
        return (OnlineGeneralNetwork if options.core == "general" else PaperNetwork)(task, settings)

    def __init__(self, policy: PlanningNetwork, target: PlanningNetwork, make_actor: Callable[[str], Actor]) -> None:
        super().__init__(policy, target, make_actor)
        share = self.options.buf // self.settings.num_workers
        self.buffer = RandomBuffer(make_actor("buffer"), share, self.settings.t_max) if self.options.buf else None

    def loss(self, batch: Rollout) -> Update:
        """error(V(predicted s′), return) + outcome_coef · the errors of all else that the model predicts"""
        widened = self._with_widened_gaps(batch)
        returns, next_returns = self.returns(batch)
        losses = self._prediction_losses(widened, next_returns)
        if self.buffer:
            random = self.buffer.sample(batch.valid.shape[1])
            random = random._replace(rewards=self.policy.replayed_rewards(random.rewards))
            for name, loss in self._prediction_losses(self._with_widened_gaps(random)).items():
                losses[name] = losses[name] + loss
        outcomes = dict.fromkeys(losses.keys() - {"value"}, self.options.outcome_coef)
        outcomes["consistency"] = self.options.outcome_coef * self.options.consistency_coef
        return weighted_sum(losses, int(batch.valid.sum()), **outcomes).with_means(value=returns[batch.valid])

    def _with_widened_gaps(self, rollout: Rollout) -> Rollout:
        """The reward bears the loss, since a next state's value must not depend on the way there."""
        if not self.options.action_gap:
            return rollout
        return rollout._replace(rewards=rollout.rewards - self.options.action_gap * self.gaps(rollout))

    def _prediction_losses(self, rollout: Rollout, next_returns: Tensor | None = None) -> dict[str, Tensor]:
        """From observed states, unroll the model along the options taken, and compare with what followed."""
        policy, starts = self.policy, rollout.starts
        roots = starts if self.options.overlap else every_nth(starts, self.options.prediction_step)
        states = policy.embed(policy.encoder.unroll(rollout, roots)[0])
        time, env = roots.nonzero(as_tuple=True)
        losses: dict[str, Tensor] = defaultdict(lambda: rollout.rewards.new_zeros(()))
        for _ in range(self.options.prediction_step):
            steps = rollout.steps(time, env)
            states, outcome_losses = policy.predict(states, steps)
            for name, loss in outcome_losses.items():
                losses[name] += loss
            if next_returns is not None:
                losses["value"] += policy.value_loss(states, steps, next_returns[time, env])
            # An episode's end is followed by a step that is not valid, so no unroll crosses it.
            continues = starts[time + 1, env]
            states, time, env = states[continues], time[continues] + 1, env[continues]
            if not len(states):
                break
        return {name: loss / rollout.valid.shape[1] for name, loss in losses.items()}


def every_nth(marks: Tensor, n: int) -> Tensor:
    """Of each unbroken run of marks along the first axis, the first and every n-th after it."""
    so_far = marks.cumsum(0)
    before_the_run = (so_far * ~marks).cummax(0).values
    return marks & ((so_far - before_the_run - 1) % n == 0)
