"""A fast path serves only the code that it was tested against."""

import copy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from parts import OneProcess, make_learner
from torch import nn

from ps.messages import Progress
from worker.accelerated.actor_critic import DenseActorCritic
from worker.accelerated.choice import accelerated, fitting_paths
from worker.accelerated.ppo import DenseExperience, HandDerivedExperience
from worker.accelerated.sac import DenseLoss
from worker.accelerated.tested import FINGERPRINTS, fingerprint
from worker.algorithms import PPO, SAC
from worker.algorithms.ppo.experience import Experience, Standardiser
from worker.algorithms.ppo.networks import PPONetwork
from worker.nets.encoder import Encoder
from worker.nets.general_model import Readout
from worker.nets.model import Transition
from worker.nets.preprocessing import Preprocessing
from worker.training.optimiser import flat_gradient
from worker.training.vectors import flatten

PLAIN = {"kernels": False, "num_workers": 1}
SMALL = {"alg": "PPO", "env_id": "Pendulum-v1", "rollout_steps": 64, "num_envs": 2, "update_epochs": 1}


def test_the_fingerprints_are_those_of_todays_code():
    """If this fails, carry your edit over to the fast path, see its own tests pass, and then copy the new value."""
    ppo = OneProcess(**SMALL | PLAIN).worker
    replaying = [make_learner(alg=alg, env_id="Pendulum-v1", bfloat16=False, **PLAIN) for alg in ("SAC", "TD7")]
    cores = [make_learner(core=core, **PLAIN).policy for core in ("paper", "general")]
    paths = [path for subject in (ppo, ppo.policy, *replaying, *cores) for path in fitting_paths(subject)]
    assert {path.name: fingerprint(path.plain_code) for path in paths} == FINGERPRINTS


class Halving(Preprocessing):
    def forward(self, *arguments):
        return [part / 2 for part in super().forward(*arguments)]


def is_fast(pool):
    pool.play()
    return isinstance(pool.worker._experience, HandDerivedExperience)


def test_an_edited_loss_is_the_one_that_trains(monkeypatch):
    assert is_fast(OneProcess(**SMALL))
    usual = PPO.loss
    monkeypatch.setattr(PPO, "loss", lambda self, batch: usual(self, batch).plus(std=1e3 * self.policy.log_std.sum()))
    assert not is_fast(pool := OneProcess(**SMALL))
    assert pool.chief.policy.log_std < 0 and "loss/std" in pool.metrics


@pytest.mark.parametrize(("owner", "method"), [(Experience, "_minibatch"), (Encoder, "inputs")])
def test_so_is_an_edit_on_the_way_to_the_loss(owner, method, monkeypatch):
    usual = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *arguments: usual(*arguments))
    assert not is_fast(OneProcess(**SMALL))


def test_sacs_loss_can_be_weighted_and_added_to_another():
    learner = make_learner(alg="SAC", env_id="Pendulum-v1", learning_starts=2, dim=4, h_dim=(4,), bfloat16=False)
    batches, fast = [], learner.loss
    assert isinstance(fast, DenseLoss)
    learner.loss = lambda batch: batches.append(batch) or fast(batch)
    while len(batches) < 2:
        learner.update(Progress())
    gradients = []
    for loss in (fast, partial(SAC.loss, learner)):
        torch.manual_seed(0)
        (3 * loss(batches[0]).loss - loss(batches[1]).loss).backward()
        gradients.append(flat_gradient(learner.policy))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_so_is_sacs(monkeypatch):
    usual = SAC.loss
    monkeypatch.setattr(SAC, "loss", lambda self, batch: usual(self, batch).plus(more=torch.zeros(())))
    learner = make_learner(alg="SAC", env_id="Pendulum-v1", learning_starts=2, dim=4, h_dim=(4,))
    assert "loss/more" in learner.update(Progress()).metrics


@pytest.mark.parametrize(
    ("change", "is_fast"),
    [
        (lambda policy: None, True),
        (lambda policy: policy.actor.rest.__setitem__(0, nn.LayerNorm(4, eps=0.1)), False),
        (lambda policy: policy.embeddings.pair.append(nn.Tanh()), False),
    ],
)
def test_td7_with_a_changed_network_gets_the_plain_loss(change, is_fast):
    learner = make_learner(alg="TD7", env_id="Pendulum-v1", dim=4, bfloat16=False, **PLAIN)
    change(learner.policy)
    assert [path.name for path in fitting_paths(learner)] == ["TD7"] * is_fast


@pytest.mark.parametrize(
    "change",
    [
        lambda policy: policy.encoder.body.layers.insert(1, nn.LayerNorm(64)),
        lambda policy: policy.critic_encoder.body.layers.__setitem__(1, nn.ReLU()),
        lambda policy: policy.critic.requires_grad_(False),
        lambda policy: policy.actor.register_forward_hook(lambda _, __, outputs: 10 * outputs),
        lambda policy: policy.critic_encoder.body.layers.__setitem__(0, policy.encoder.body.layers[0]),
        lambda policy: setattr(policy, "actor", nn.Linear(64, 1, bias=False)),
        lambda policy: setattr(policy.encoder.normalisers, "__class__", Halving),
    ],
)
def test_a_changed_network_is_the_one_that_trains(change, monkeypatch):
    def make_policy(task, settings):
        change(policy := PPONetwork(task, settings))
        return policy

    monkeypatch.setattr(PPO, "make_policy", staticmethod(make_policy))
    assert not is_fast(OneProcess(**SMALL))


@pytest.mark.parametrize(("name", "value"), [("padding_mode", "circular"), ("bias", None), ("padding", "same")])
@pytest.mark.parametrize(("core", "owner"), [("paper", Transition), ("general", Readout)])
def test_a_core_with_a_changed_convolution_plans_in_torch(core, owner, name, value):
    policy = make_learner(core=core, **PLAIN).policy
    assert f"{core} core" in [path.name for path in fitting_paths(policy)]
    part = next(module for module in policy.modules() if isinstance(module, owner))
    setattr(next(layer for layer in part.modules() if isinstance(layer, nn.Conv2d)), name, value)
    assert f"{core} core" not in [path.name for path in fitting_paths(policy)]


def test_weights_of_another_precision_get_no_kernels():
    assert not list(fitting_paths(make_learner(**PLAIN).policy.double()))


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "Acrobot-v1"])
def test_ppos_networks_in_kernels_give_autograds_first_and_second_derivatives(env_id):
    pool = OneProcess(**SMALL | {"env_id": env_id})
    pool.play()
    policy, gradients = pool.worker.policy, []
    batches = [pool.worker._experience.rollout.observations[time] for time in (0, 1)]
    assert isinstance(policy.outputs_and_values, DenseActorCritic)
    for predict in (policy.outputs_and_values, partial(PPONetwork.outputs_and_values, policy)):
        loss = sum((outputs.sum(1) + values).square().sum() for outputs, values in map(predict, batches))
        [slope] = torch.autograd.grad(loss, policy.actor.weight, create_graph=True)
        (loss + slope.square().sum()).backward()
        gradients.append(flat_gradient(policy))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def small_actions(self, batch, usual):
    return usual(batch).plus(effort=self.predict(batch).values.square().mean(), decay=self.policy.actor.weight.sum())


def terms_weighted_anew(self, batch, usual):
    update = usual(batch)
    loss = update.loss
    loss *= 2
    return replace(update, loss=loss + 3 * update.metrics["loss/value"] - update.metrics["train/entropy"].square())


def two_batches(self, batch, usual):
    mirrored = batch._replace(observations=batch.observations.map(torch.neg), advantages=batch.advantages.abs())
    return usual(batch).plus(mirrored=usual(mirrored).metrics["loss/policy"])


def advantages_with_a_gradient(self, batch, usual):
    return usual(batch._replace(advantages=batch.returns - self.predict(batch).values))


def broadcast_advantages(self, batch, usual):
    return usual(batch._replace(advantages=torch.tensor(2.0)))


def options_that_change(self, batch, usual):
    first = usual(batch)
    self.options.value_coef, self.options.clip_range = 7.0, 0.01
    return first.plus(second=usual(batch).loss)


def gradient_penalty(self, batch, usual):
    update = usual(batch)
    slopes = torch.autograd.grad(update.loss, list(self.policy.parameters()), create_graph=True)
    return update.plus(penalty=sum(slope.square().sum() for slope in slopes))


def weighted_by_its_gradient(self, batch, usual):
    update = usual(batch)
    [slope] = torch.autograd.grad(update.loss, self.policy.actor.weight, retain_graph=True)
    return replace(update, loss=update.loss * slope.norm())


def frozen_and_hooked(self, batch, usual):
    self.policy.critic.requires_grad_(False)
    self.policy.actor.weight.register_hook(torch.neg)
    return usual(batch)


def near_a_copy(self, batch, usual):
    frozen = copy.deepcopy(self.policy).requires_grad_(False)
    frozen.critic.bias += 1
    return usual(batch).plus(
        pull=(self.predict(batch).values * frozen.outputs_and_values(batch.observations)[1]).mean()
    )


@pytest.fixture(scope="module", params=["Pendulum-v1", "Taxi-v4"])
def played(request):
    pool = OneProcess(**SMALL | PLAIN | {"env_id": request.param, "model": "MLP", "separate_critic": True, "lr": 0.02})
    pool.play()
    return pool.worker


@pytest.mark.parametrize(
    "change",
    [
        *(small_actions, terms_weighted_anew, two_batches, advantages_with_a_gradient, broadcast_advantages),
        *(options_that_change, gradient_penalty, weighted_by_its_gradient, frozen_and_hooked, near_a_copy),
    ],
)
def test_a_loss_that_builds_on_ppos_has_the_same_gradient_and_curves_on_the_fast_path(played, change):
    class Changed(PPO):
        def loss(self, batch):
            return change(self, batch, super().loss)

    results = []
    for kernels in (False, True):
        policy = copy.deepcopy(played.policy)
        policy.settings = policy.settings.changed(kernels=kernels)
        ppo = accelerated(Changed(policy, vectors := flatten(policy)))
        experience = ppo.make_experience(played._experience.segments)
        assert (type(experience) is DenseExperience) == (type(ppo) is not Changed) == kernels
        experience.estimate()
        vectors["weights"] += 0.03 * torch.randn(len(vectors["weights"]), generator=torch.manual_seed(0))
        experience.estimate()
        results.append(experience.gradient(np.arange(5, 45), Standardiser(0.1, 2.0)))
    plain, fast = results
    assert plain.metrics["train/clip_fraction"][0] > 0
    torch.testing.assert_close(fast.vector, plain.vector, atol=1e-5 * plain.vector.abs().max(), rtol=1e-3)
    assert fast.metrics == {name: pytest.approx(each, 1e-3, 1e-3) for name, each in plain.metrics.items()}
