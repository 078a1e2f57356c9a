"""Acting through NumPy draws from the distribution that learning sees through torch."""

import pytest
import torch
from parts import make_learner

from launch.runs.configure import new_settings
from worker.accelerated.choice import accelerated
from worker.actor import Actor
from worker.algorithms.base import build_policy


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(
    ("alg", "env_id", "activation"),
    [
        ("A3C", "Acrobot-v1", "elu"),
        ("A3C", "Pendulum-v1", "tanh"),
        ("PPO", "Pendulum-v1", "relu"),
        ("A3C", "maze", "relu"),
    ],
)
def test_actions_are_the_outputs_of_the_torch_network_plus_noise(monkeypatch, alg, env_id, activation, normalize):
    flags = {"env_id": env_id, "model": "MLP", "activation": activation, "normalize": normalize, "h_dim": (16, 8)}
    learner = make_learner(alg="A3C", **flags)
    settings = new_settings(flags | {"alg": alg})
    policy, actor = accelerated(build_policy(learner.policy.task, settings)), learner.actor
    if normalize:
        policy.encoder.normalisers.absorb(
            actor.rollout(20, lambda states, _: policy.sample_among(states, None)).observations.map(
                lambda x: x.flatten(0, 1)
            )
        )
    policy.actor.weight.data.normal_()
    monkeypatch.delattr(Actor, "_act")  # So that only the fast path can play.
    torch.manual_seed(0)
    rollout = policy.rollout(actor, 5)

    torch.manual_seed(0)
    outputs = policy.outputs(policy.encoder.perceive(rollout.observations[:-1].map(lambda x: x.flatten(0, 1))))
    if policy.task.is_discrete:
        expected = (outputs - torch.empty_like(outputs).exponential_().log()).argmax(1)
    else:
        expected = outputs + policy.log_std.exp() * torch.randn_like(outputs)
    torch.testing.assert_close(rollout.actions.flatten(0, 1), expected, atol=1e-4, rtol=1e-4)
