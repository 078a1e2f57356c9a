"""A Value Prediction Network (Oh, Singh and Lee, 2017) that learns from replay. docs/vpn.md describes it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from ps.messages import Follower, Progress
from worker.algorithms.base import Update, options_of, weighted_sum
from worker.algorithms.off_policy import ReplayLearner
from worker.algorithms.parts.action_values import epsilon_greedy
from worker.algorithms.vpn.config import VPNOptions
from worker.algorithms.vpn.networks import GeneralNetwork
from worker.algorithms.vpn.search import Nodes, Plan, search
from worker.algorithms.vpn.unrolling import prediction_errors, unroll
from worker.nets.general_model import outcome_losses
from worker.replay import SegmentBuffer
from worker.returns import lambda_returns
from worker.rollouts import Rollout
from worker.settings import Settings

_SEARCH_WEIGHT = 8.0
_STATE_ERROR_OF_AN_EXACT_MODEL = 0.05
_ROLLOUTS_BETWEEN_CURVES = 8


class Targets(NamedTuple):
    returns: Tensor  # [T, N], of the actions taken
    values: Tensor  # [T + 1, N], of the observations


class VPN(ReplayLearner[GeneralNetwork]):
    make_policy = GeneralNetwork
    Options = VPNOptions
    options: VPNOptions
    buffer: SegmentBuffer
    _curves: Mapping[str, Tensor] = {}
    _rollouts = 0

    @staticmethod
    def target_rule(settings: Settings) -> Follower | None:
        return ReplayLearner.target_rule(settings) if options_of(settings).tau < 1 else None

    def make_buffer(self) -> SegmentBuffer:
        return SegmentBuffer(self.options.buffer_size, self.settings.t_max)

    @property
    def buffer_depends_on(self) -> dict[str, Any]:
        return super().buffer_depends_on | {"t_max": self.settings.t_max}

    def explore(self, states: Tensor, progress: Progress) -> Tensor:
        return epsilon_greedy(self.policy, self.actor, progress, states)

    def collect(self, progress: Progress) -> Update:
        policy, options = self.policy, self.options
        rollout = self.actor.rollout(self.settings.t_max, lambda states, _: self.explore(states, progress))
        policy.absorb_rewards(rollout)
        self.buffer.add_rollout(rollout)
        if self._rollouts % _ROLLOUTS_BETWEEN_CURVES == 0:
            depth = max(options.prediction_step, len(options.branch))
            self._curves = prediction_errors(policy, policy.with_scaled_rewards(rollout), depth)
        self._rollouts += 1
        return Update(None, int(rollout.valid.sum()), {})

    def replay(self) -> Update:
        batch, _ = self.buffer.sample(max(1, self.options.batch_size // self.settings.t_max), self.actor.device)
        curves, self._curves = self._curves, {}
        return self.loss(batch._replace(rewards=self.policy.replayed_rewards(batch.rewards))).with_metrics(curves)

    def loss(self, batch: Rollout) -> Update:
        """Sums over a segment's steps, as means over the segments.

        q, value:            of observed states, against λ-returns that bootstrap from a fresh plan
        search:              their Q-values, against those that the plan found
        next_q, next_value:  of predicted states, against the same returns
        the rest:            all else that the model predicts, against what happened
        """
        observed, starts = self.policy.observed(batch), batch.starts
        with torch.no_grad():
            roots = observed if self.target is self.policy else self.target.observed(batch)
            plan = search(self.target, roots, self.options.branch[:1])
            targets = self._targets(batch, plan.q_values.amax(1).view(starts.shape))

        q_values = observed.q_values[starts.flatten()].gather(1, batch.actions[batch.valid][:, None])[:, 0]
        losses = {
            "q": self.policy.error(q_values, targets.returns[batch.valid]),
            "value": self.policy.error(observed.values[starts.flatten()], targets.values[starts]),
            "search": _disagreement(observed, plan)[starts.flatten()].sum(),
        }
        losses |= self._model_losses(batch, observed.states.unflatten(0, starts.shape), targets)
        weights = dict.fromkeys(("reward", "duration", "end", "legal"), self.options.outcome_coef)
        weights |= {"consistency": self.options.outcome_coef * self.options.consistency_coef, "search": _SEARCH_WEIGHT}
        means = {name: loss / starts.shape[1] for name, loss in losses.items()}
        return weighted_sum(means, 0, **weights).with_means(value=targets.values[starts])

    def _targets(self, batch: Rollout, planned: Tensor) -> Targets:
        discounts, traces = batch.discounts(self.settings.gamma), batch.traces(self.settings.ld)
        returns, _ = lambda_returns(batch.rewards, discounts, traces, planned[1:])
        values = planned.clone()
        values[:-1].lerp_(returns, self.settings.ld * batch.valid)
        return Targets(returns, values)

    def _model_losses(self, batch: Rollout, states: Tensor, targets: Targets) -> dict[str, Tensor]:
        """Unrolls start at every --prediction-step-th state, so that more steps cost no more."""
        policy, depth = self.policy, min(self.options.prediction_step, len(batch.valid))
        times, envs = (torch.arange(size, device=states.device) for size in states.shape[:2])
        time, env, _, before, predicted = unroll(policy, batch, states, (times[:, None] + envs) % depth == 0, depth)
        losses = outcome_losses(predicted.reward, predicted.duration, predicted.continue_logit, batch.steps(time, env))

        goes_on = ~batch.terminated[time, env]
        time, env, before, after = time[goes_on] + 1, env[goes_on], before[goes_on], predicted.states[goes_on]
        # It trains the change. Through the state itself, it would teach the encoder to ignore whatever moves.
        state_errors = policy.consistency(after + (before.detach() - before), states.detach()[time, env])
        losses["consistency"] = tempered(state_errors, _STATE_ERROR_OF_AN_EXACT_MODEL * len(after))
        nodes, legal_logits = policy.nodes_and_legal_logits(after)
        losses["next_value"] = policy.error(nodes.values, targets.values[time, env])
        if (legal := policy.task.legal(batch.vectors[time, env])) is not None:
            losses["legal"] = (
                binary_cross_entropy_with_logits(legal_logits, legal.float(), reduction="none").mean(1).sum()
            )

        is_step = batch.starts[time, env]
        time, env = time[is_step], env[is_step]
        q_values = nodes.q_values[is_step].gather(1, batch.actions[time, env][:, None])[:, 0]
        losses["next_q"] = policy.error(q_values, targets.returns[time, env])
        return losses


def tempered(error: Tensor, knee: float) -> Tensor:
    """The `error` up to the `knee`, and beyond it only its logarithm, as in a likelihood with a fitted variance.

    Where transitions are random, a state's error stays large, and its noise would drown what the values teach.
    """
    return knee * (1 + (error / knee).log()) if error > knee else error


def _disagreement(nodes: Nodes, plan: Plan) -> Tensor:
    """For each state, half the variance of how far its Q-values are from the plan's, over the legal actions tried."""
    tried = plan.actions.T
    errors = (nodes.q_values - plan.q_values).gather(1, tried)
    counts = torch.ones_like(errors) if nodes.legal is None else nodes.legal.gather(1, tried).float()
    shares = counts / counts.sum(1, keepdim=True).clamp(min=1)
    errors = errors * counts
    return (shares * (errors - (shares * errors).sum(1, keepdim=True)).square()).sum(1) / 2
