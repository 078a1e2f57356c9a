"""What a subclass changes in its network or its options holds everywhere."""

from dataclasses import dataclass

import pytest
import torch
from parts import OneProcess
from torch import nn

from launch.runs.configure import new_settings, resumed_settings
from worker.algorithms import PPO
from worker.algorithms.base import options_of
from worker.algorithms.ppo.networks import PPONetwork
from worker.common.errors import InputError

SMALL = {"env_id": "CartPole-v1", "rollout_steps": 64, "num_envs": 2, "update_epochs": 1, "num_workers": 1}


def playing_with(network, monkeypatch):
    monkeypatch.setattr(PPO, "make_policy", network)
    pool = OneProcess(alg="PPO", **SMALL)
    pool.play()
    return pool.worker


def test_acting_and_evaluation_follow_an_own_distribution(monkeypatch):
    class Leaning(PPONetwork):
        def distribution_of(self, outputs):
            return super().distribution_of(outputs + torch.tensor([0.0, 50.0]))

    worker = playing_with(Leaning, monkeypatch)
    assert worker._experience.rollout.actions.eq(1).all()
    assert worker.policy.greedy(torch.randn(100, *worker.policy.encoder.shape)).eq(1).all()


def test_ppo_refuses_an_override_that_its_loss_would_miss(monkeypatch):
    with pytest.raises(InputError, match="not `distribution`"):
        playing_with(type("Missed", (PPONetwork,), {"distribution": lambda *_: None}), monkeypatch)


def test_dropout_in_a_head_drops_only_while_learning(monkeypatch):
    class Dropping(PPONetwork):
        def __init__(self, task, settings):
            super().__init__(task, settings)
            self.actor = nn.Sequential(nn.Dropout(0.5), self.actor)

    policy = playing_with(Dropping, monkeypatch).policy
    states = torch.ones(8, *policy.encoder.shape)
    with torch.no_grad():
        assert torch.equal(policy.outputs(states), policy.outputs(states))
    assert not torch.equal(policy.outputs(states), policy.outputs(states))


class Myopic(PPO):
    @dataclass
    class Options:
        gamma: float = 0.5
        alpha: float = 7.0


class Untyped(PPO):
    @dataclass
    class Options:
        clip_range = 0.05


def test_an_option_named_after_a_general_flag_is_that_flag():
    flags = SMALL | {"alg": f"{__name__}:Myopic"}
    first = new_settings(flags)
    assert (first.gamma, options_of(first).alpha) == (0.5, 7) and first.alpha < 1
    for settings in (new_settings(flags | {"gamma": 0.75}), resumed_settings(first, {"gamma": 0.75})):
        assert settings.gamma == options_of(settings).gamma == 0.75
    assert "update_freq" in first.unread


def test_an_option_without_a_type_is_refused():
    with pytest.raises(InputError, match=r"clip_range in Untyped\.Options needs a type"):
        new_settings(SMALL | {"alg": f"{__name__}:Untyped"})
