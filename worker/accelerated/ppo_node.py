"""PPO's own loss as one node of autograd, for a subclass that builds on `super().loss(batch)`."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from worker.accelerated.autograd import differentiable_gradients
from worker.accelerated.dense import as_array
from worker.accelerated.ppo_loss import CURVES, Surrogate
from worker.algorithms.base import Update
from worker.algorithms.ppo.experience import Minibatch
from worker.algorithms.ppo.learner import PPO, Prediction


def insert_node(ppo: PPO) -> None:
    """Between PPO and its subclasses, where `super()` finds it."""
    kind = type(ppo)
    ppo.__class__ = _WithNode if kind is PPO else type(kind.__name__, (kind, _WithNode), {})


class _WithNode(PPO):
    def loss(self, batch: Minibatch) -> Update:
        prediction, log_std = self.predict(batch), self.policy.log_std
        distribution: Any = prediction.distribution
        outputs = distribution.logits if log_std is None else distribution.mean
        if not _is_usual(batch, prediction, outputs):
            return super().loss(batch)
        loss, *curves = _Loss.apply((self.options, batch, prediction), outputs, prediction.values, log_std)
        return Update(loss, outputs.shape[0], dict(zip(CURVES, (*curves[:3], *curves[2:]), strict=True)))


def _is_usual(batch: Minibatch, prediction: Prediction, outputs: Tensor) -> bool:
    """A subclass may pass a batch with columns of its own making, in which torch would broadcast or differentiate."""
    values, actions = prediction.values, batch.actions
    for column in (batch.old_log_probabilities, batch.advantages, batch.returns):
        if (
            type(column) is not Tensor
            or column.requires_grad
            or (column.shape, column.dtype) != (values.shape, values.dtype)
        ):
            return False
    usual = (outputs.shape, outputs.dtype) if prediction.distribution.event_shape else (values.shape, torch.long)
    return (actions.shape, actions.dtype) == usual and not actions.requires_grad


class _Loss(torch.autograd.Function):
    """Gives the loss, its three terms, the KL divergence and the clipped share."""

    @staticmethod
    def forward(ctx: Any, arguments: Any, outputs: Tensor, values: Tensor, log_std: Tensor | None) -> Any:
        options, batch, prediction = arguments
        fixed = SimpleNamespace(
            **{name: getattr(options, name) for name in ("clip_range", "value_coef", "entropy_coef")}
        )
        steps = batch.actions, batch.old_log_probabilities, batch.advantages, batch.returns
        own = outputs.numpy(), values.numpy(), None if log_std is None else as_array(log_std)
        surrogate = Surrogate(fixed.clip_range, *own, *map(Tensor.numpy, steps))
        ctx.arguments, count = (fixed, batch, prediction, surrogate, (outputs, values, log_std)), len(own[1])
        policy, value, entropy, _, kl, clips = surrogate.totals
        loss = policy + fixed.value_coef * value - fixed.entropy_coef * entropy
        means = [torch.scalar_tensor(total / count) for total in (loss, policy, value, entropy, kl, clips)]
        ctx.mark_non_differentiable(*means[4:])
        ctx.set_materialize_grads(False)
        return tuple(means)

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor | None) -> tuple[Tensor | None, ...]:
        options, batch, prediction, surrogate, inputs = ctx.arguments
        if torch.is_grad_enabled():  # The gradient is itself to be differentiated.
            as_it_was: Any = SimpleNamespace(options=options, predict=lambda _: prediction)
            plain = PPO.loss(as_it_was, batch)
            terms = plain.loss, *(plain.metrics[name] for name in CURVES[:3])
            return None, *differentiable_gradients(terms, inputs, slopes[:4])
        count = batch.returns.shape[0]
        loss, policy, value, entropy = (0.0 if slope is None else slope.item() / count for slope in slopes[:4])
        weights = loss + policy, loss * options.value_coef + value, entropy - loss * options.entropy_coef
        return None, *(None if each is None else torch.from_numpy(each) for each in surrogate.gradients(*weights))
