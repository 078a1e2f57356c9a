"""PPO's epochs in a kernel. Between two minibatches of 64 rows, Python takes longer than their arithmetic."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from ps.messages import Metrics
from ps.rules import Adam
from worker.accelerated.kernels import call
from worker.accelerated.ppo import HandDerivedExperience
from worker.accelerated.ppo_loss import CURVES
from worker.algorithms.ppo.epochs import Epochs, RoundOptimiser, Source
from worker.algorithms.ppo.experience import Standardiser

_ROWS_BETWEEN_BEATS = 2**14


class CompiledEpochs(Epochs):
    """For Adam without weight decay."""

    @np.errstate(all="ignore")
    def epoch(
        self,
        source: Source,
        order: np.ndarray,
        bounds: np.ndarray,
        standardise: Standardiser,
        optimiser: RoundOptimiser,
        beat: Callable[[], None],
    ) -> Metrics | None:
        rule, policy, options = optimiser.rule, self.policy, self.options
        assert isinstance(source, HandDerivedExperience) and isinstance(rule, Adam)
        dense, (old, advantages, returns), largest = source.dense, source.columns.numpy(), int(bounds[1])
        coefficients = options.clip_range, options.value_coef, options.entropy_coef, policy.settings.max_grad_norm
        numbers, totals = np.array([*coefficients, optimiser.lr, *rule.betas, rule.eps]), np.zeros(6)

        inputs = np.empty((largest, source.inputs.shape[1]), np.float32)
        outputs = [np.empty((largest, width), np.float32) for width in (policy.task.action_size, 1)]
        passes = [
            field for each, own in zip(dense.networks, outputs, strict=True) for field in each.pass_of(inputs, own)
        ]
        steps = source.places.numpy()[order], source.inputs, source.actions, policy.task.legal(source.vectors)
        spread = (None, None) if policy.log_std is None else (policy.log_std, dense.gradients[policy.log_std])
        columns = old, standardise(advantages).astype(np.float32), returns, *spread
        vectors = optimiser.weights, dense.vector, *optimiser.slots, optimiser.factors, numbers, totals
        at_once = math.ceil(_ROWS_BETWEEN_BEATS / largest)
        for first in range(0, len(bounds) - 1, at_once):
            beat()
            count = len(own_bounds := bounds[first : first + at_once + 1]) - 1
            sizes = len(optimiser.weights), optimiser.count
            call("ppo_minibatches", *passes, count, *_at(own_bounds, *steps, *columns), *sizes, *_at(*vectors))
            optimiser.count += count
            if not math.isfinite(totals[-1]):
                return None
        policy_loss, value_loss, entropy, *rest = totals.tolist()
        curves = zip((*CURVES, "train/gradient_norm"), (policy_loss, value_loss, entropy, entropy, *rest), strict=True)
        return {name: (total, float(len(order))) for name, total in curves}


def _at(*arrays: Any) -> list[int]:
    return [0 if each is None else each.data_ptr() if isinstance(each, Tensor) else each.ctypes.data for each in arrays]
