"""Learning from what acting has computed, against computing it all again."""

import contextlib

import pytest
import torch
from parts import make_learner

from ps.messages import Progress
from worker.nets import precision
from worker.nets.encoder import Encoder
from worker.training.descent import flat_gradient
from worker.training.vectors import flatten

SMALL = {"f_num": (4, 4, 4), "h_dim": (8,), "num_envs": 3, "t_max": 12}


def second_gradient(flags):
    """The weights change between the updates, so nothing kept from the first is right for the second."""
    torch.manual_seed(0)
    learner = make_learner(**SMALL | flags)
    weights = flatten(learner.policy)["weights"]
    learner.update(Progress())
    weights += 0.05 * torch.randn_like(weights)
    learner.update(Progress()).loss.backward()
    assert all(weight.grad.any() for weight in learner.policy.encoder.parameters())
    return flat_gradient(learner.policy)


@pytest.mark.parametrize("alg", ["A3C", "Q"])
@pytest.mark.parametrize("flags", [{}, {"model": "LSTM"}, {"activation": "relu"}, {"activation": "tanh", "ld": 0.5}])
def test_the_tape_gives_the_same_gradient(alg, flags, monkeypatch):
    taped = second_gradient({"alg": alg} | flags)
    monkeypatch.setattr(Encoder, "taping", contextlib.nullcontext)
    plain = second_gradient({"alg": alg} | flags)
    assert (taped - plain).norm() < 1e-4 * plain.norm()


def test_converting_weights_to_bfloat16_once_gives_the_same_gradient(monkeypatch):
    monkeypatch.setattr(precision, "has_bfloat16", lambda device: True)
    once = second_gradient({"alg": "A3C", "bfloat16": True})
    monkeypatch.setattr("worker.actor.converting_weights_once", contextlib.nullcontext)
    assert torch.equal(once, second_gradient({"alg": "A3C", "bfloat16": True}))
