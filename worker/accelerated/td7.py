"""TD7's gradient, worked out by hand. Under autograd, half of an update's time goes to casts, copies and dispatch."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from worker.accelerated.dense import as_array, dense_layers
from worker.accelerated.kernels.dense import CompiledNetwork
from worker.accelerated.kernels.norms import ActivatedLayerNorm, UnitMeanSize
from worker.accelerated.replayed import HandDerivedLoss
from worker.algorithms.parts.deterministic import SATURATED
from worker.algorithms.td7.learner import LEAST_ERROR_FOR_PRIORITY, TD7
from worker.algorithms.td7.networks import EmbeddingActorCritic, Head
from worker.replay import Transitions
from worker.settings import Settings

Gradients = Mapping[Tensor, np.ndarray] | None


def _stack(module: nn.Module, settings: Settings, gradients: Gradients) -> CompiledNetwork:
    targets = dense_layers(module, of=gradients.__getitem__) if gradients else []
    return CompiledNetwork(dense_layers(module), settings.activation, targets, settings.bfloat16)


class _Head:
    def __init__(self, head: Head, settings: Settings, gradients: Gradients) -> None:
        self._raw, self._from_raw, self._from_embeddings, self._rest = (
            _stack(part, settings, gradients) for part in (head.raw, head.from_raw, head.from_embeddings, head.rest)
        )
        gain, bias = head.rest[0].parameters()
        targets = (gradients[gain], gradients[bias]) if gradients else None
        self._norm = ActivatedLayerNorm((as_array(gain), as_array(bias)), settings.activation, targets)
        self._size = UnitMeanSize()

    def forward(self, inputs: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
        from_raw = self._from_raw.forward(self._size.forward(self._raw.forward(inputs)))
        return self._rest.forward(self._norm.forward(from_raw, self._from_embeddings.forward(embeddings)))

    def backward(self, gradient: np.ndarray) -> None:
        of_sum = self._norm.backward(self._rest.backward_to_inputs(gradient, learns=True), learns=True)
        self._from_embeddings.backward(of_sum)
        self._raw.backward(self._size.backward(self._from_raw.backward_to_inputs(of_sum, learns=True)))

    def backward_to_inputs(self, gradient: np.ndarray, first_input: int) -> tuple[np.ndarray, np.ndarray]:
        """Of a critic: to its inputs from that one on, and to its second embedding."""
        of_sum = self._norm.backward(self._rest.backward_to_inputs(gradient), learns=False)
        of_raw = self._size.backward(self._from_raw.backward_to_inputs(of_sum))
        of_pair = self._from_embeddings.backward_to_inputs(of_sum, of_sum.shape[1])
        return self._raw.backward_to_inputs(of_raw, first_input), of_pair


class _Networks:
    def __init__(self, policy: EmbeddingActorCritic, gradients: Gradients = None) -> None:
        settings, embeddings = policy.settings, policy.embeddings
        self.state, self.pair = (_stack(part, settings, gradients) for part in (embeddings.state, embeddings.pair))
        self.size = UnitMeanSize()
        self.actor, *self.critics = (_Head(head, settings, gradients) for head in (policy.actor, *policy.critics))

    def embedded(self, states: np.ndarray) -> np.ndarray:
        return self.size.forward(self.state.forward(states))

    def values(self, states: np.ndarray, embedded: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[2, N], and z(s, a)."""
        pairs = self.pair.forward(np.concatenate([embedded, actions], 1))
        inputs, embeddings = np.concatenate([states, actions], 1), np.concatenate([embedded, pairs], 1)
        return np.stack([critic.forward(inputs, embeddings)[:, 0] for critic in self.critics]), pairs


class EmbeddingLoss(HandDerivedLoss[EmbeddingActorCritic]):
    def __init__(self, learner: TD7) -> None:
        super().__init__(learner.policy, learner.target)
        self._learner = learner

    def find_weights(self) -> None:
        self._own, self._following = _Networks(self.policy, self.gradients), _Networks(self.target)
        self._of_actor = [self.gradients[weight] for weight in self.policy.actor.parameters()]

    def derive(
        self, batch: Transitions, states: np.ndarray, next_states: np.ndarray
    ) -> tuple[dict[str, float], dict[str, float], np.ndarray]:
        own, target, count, weights = self._own, self._following, len(states), batch.weights.numpy()
        next_embedded = target.embedded(next_states)
        next_actions = self._learner.smoothed(torch.from_numpy(target.actor.forward(next_states, next_embedded)).tanh())
        next_values = target.values(next_states, next_embedded, next_actions.numpy())[0].min(0)
        returns = batch.rewards.numpy() + batch.discounts.numpy() * next_values

        successors = own.embedded(self.states_of(batch.after_one_step))
        embedded = own.embedded(states)  # Last, since the backward pass goes through it.
        values, misses = own.values(states, embedded, batch.actions.numpy())
        errors = values - returns
        for critic, own_errors in zip(own.critics, errors, strict=True):
            critic.backward((own_errors * weights)[:, None] / count)
        misses -= successors
        losses = {
            "embedding": float(np.vdot(misses, misses)) / misses.size,
            "value": float((np.square(errors) * weights).sum()) / count / 2,
        }
        misses *= 2 / misses.size
        own.state.backward(own.size.backward(own.pair.backward_to_inputs(misses, 0, misses.shape[1], learns=True)))

        if self._learner.is_actors_turn():
            losses |= self._actors_losses(states, embedded)
        else:
            for gradient in self._of_actor:
                gradient.fill(0)
        return losses, {"train/value": float(values.mean())}, abs(errors).max(0).clip(LEAST_ERROR_FOR_PRIORITY)

    def _actors_losses(self, states: np.ndarray, embedded: np.ndarray) -> dict[str, float]:
        own = self._own
        unsquashed = own.actor.forward(states, embedded)
        actions, excess = np.tanh(unsquashed), unsquashed - unsquashed.clip(-SATURATED, SATURATED)
        values, _ = own.values(states, embedded, actions)
        of_values = np.full((len(states), 1), -1 / values.size, np.float32)
        direct, of_pairs = zip(
            *(each.backward_to_inputs(of_values, states.shape[1]) for each in own.critics), strict=True
        )
        of_actions = np.add(*direct) + own.pair.backward_to_inputs(np.add(*of_pairs), embedded.shape[1])
        own.actor.backward(of_actions * (1 - actions**2) + 2 * excess / excess.size)
        return {"policy": -float(values.mean()), "saturation": float(np.square(excess).mean())}
