"""PPO's minibatches for two small dense networks. On 64 rows, torch spends most of its time on dispatch."""

import numpy as np
import torch
from torch import Tensor

from worker.accelerated.actor_critic import DenseActorCritic
from worker.accelerated.dense import array_normaliser, as_array
from worker.accelerated.ppo_loss import CURVES, Surrogate
from worker.algorithms.ppo.experience import Estimate, Experience, Gradient, Minibatch, Segments, Standardiser
from worker.algorithms.ppo.learner import PPO
from worker.nets.distributions import EXCLUDED, among
from worker.rollouts import Observation


class DenseExperience(Experience):
    """For any loss, which autograd differentiates."""

    def __init__(self, ppo: PPO, dense: DenseActorCritic, segments: Segments) -> None:
        super().__init__(ppo.policy, ppo.loss, segments)
        self._options, self.dense = ppo.options, dense
        self._images, self.vectors, self.actions = (
            column.flatten(0, 1).contiguous().numpy()
            for column in (self.rollout.images, self.rollout.vectors, self.rollout.actions)
        )

    @np.errstate(all="ignore")
    def estimate(self) -> Estimate:
        if self.old_log_probabilities is None:  # Only now are the statistics those to learn with.
            inputs = array_normaliser(self.policy.encoder.normalisers)(self._images, self.vectors)
            self.inputs = np.ascontiguousarray(inputs, np.float32)
        estimate = super().estimate()
        self._places, self._columns = self.places.numpy(), self.columns.numpy()
        return estimate

    @np.errstate(all="ignore")  # A gradient that is not finite is dropped, with a warning of its own.
    def gradient(self, rows: np.ndarray, standardise: Standardiser) -> Gradient:
        places, count = self._places.take(rows), len(rows)
        old, advantages, returns = self._columns.take(places, 1)
        image, vector, actions = (each.take(places, 0) for each in (self._images, self.vectors, self.actions))
        columns = map(torch.from_numpy, (actions, old, standardise(advantages), returns))
        observations = Observation(torch.from_numpy(image), torch.from_numpy(vector))
        update = self._loss(Minibatch._make([observations, *columns, None]))
        assert update.loss is not None
        metrics = {name: (mean * count, float(count)) for name, mean in update.scalars().items()}
        return Gradient(torch.from_numpy(self.dense.gradient_of(update.loss) * count), count, metrics)

    def _values(self) -> Tensor:
        if self.old_log_probabilities is None:
            outputs = torch.from_numpy(self.dense.networks[0].forward(self.inputs[: len(self.actions)]))
            distribution = self.policy.distribution_of(among(outputs, self.policy.legal_at(self.rollout)))
            self.old_log_probabilities = distribution.log_prob(torch.from_numpy(self.actions)).view_as(
                self.rollout.valid
            )
        return torch.from_numpy(self.dense.values(self.inputs)).view(self.rollout.vectors.shape[:2])


class HandDerivedExperience(DenseExperience):
    """For PPO's own loss, without autograd."""

    @np.errstate(all="ignore")
    def gradient(self, rows: np.ndarray, standardise: Standardiser) -> Gradient:
        """Its vector is overwritten by the next call."""
        policy, options, dense, places = self.policy, self._options, self.dense, self._places.take(rows)
        old, advantages, returns = self._columns.take(places, 1)
        outputs, values = dense.forward(self.inputs.take(places, 0))
        if policy.task.is_masked:
            outputs[~policy.task.legal(self.vectors[places])] = EXCLUDED
        log_std = None if policy.log_std is None else as_array(policy.log_std)
        steps = self.actions.take(places, 0), old, standardise(advantages), returns
        loss = Surrogate(options.clip_range, outputs, values, log_std, *steps)
        of_outputs, of_values, of_log_std = loss.gradients(1.0, options.value_coef, -options.entropy_coef)
        dense.backward(of_outputs, of_values)
        if policy.log_std is not None:
            dense.gradients[policy.log_std][:] = of_log_std
        metrics = {name: (total, float(len(rows))) for name, total in zip(CURVES, loss.totals, strict=True)}
        return Gradient(dense.vector, len(rows), metrics)
