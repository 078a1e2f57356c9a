"""Drawing a rollout's actions from a dense policy without torch, whose dispatch costs more than the arithmetic."""

import itertools
from collections.abc import Callable

import numpy as np
import torch

from worker.accelerated.dense import array_normaliser, dense_network
from worker.actor import Actor
from worker.algorithms.parts.direct import StochasticPolicy
from worker.nets import distributions


@torch.no_grad()
def dense_sampler(policy: StochasticPolicy, actor: Actor, length: int) -> Callable[[], np.ndarray]:
    task, network = policy.task, dense_network(policy.settings, policy.encoder.body, policy.actor)
    normalise, squashed = array_normaliser(policy.encoder.normalisers), policy.squashed.numpy()
    like, is_discrete = torch.empty(length, actor.envs.count, task.action_size), task.is_discrete
    log_std, squashes = None if policy.log_std is None else policy.log_std.detach(), squashed.any()
    noises = (row for _ in itertools.count() for row in distributions.noise(task.actions, like, log_std).numpy())

    @np.errstate(all="ignore")  # Weights that have blown up get a message of their own.
    def act() -> np.ndarray:
        image, vector = actor.envs.observation
        outputs = network.forward(normalise(image, vector))
        if not is_discrete:
            return (np.tanh(outputs, outputs, where=squashed) if squashes else outputs) + next(noises)
        outputs += next(noises)
        return (np.where(task.legal(vector), outputs, distributions.EXCLUDED) if task.is_masked else outputs).argmax(1)

    return act
