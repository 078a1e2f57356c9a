"""The general core, on vectors and on planes."""

import pytest
import torch
from parts import make_learner, recorded_rollouts

from launch.runs.configure import new_settings
from ps.messages import Progress
from worker.algorithms import VPN, PaperVPN
from worker.algorithms.base import algorithm_class
from worker.common.errors import InputError
from worker.nets.core_layout import CoreLayout
from worker.nets.general_model import Consistency, Dynamics, Readout, StateSpace

SPACES = [StateSpace(6, 0, ()), StateSpace(6, 3, (4, 5))]
ON_PLANES = {"core": "general", "f_num": (4,), "f_size": (3,), "f_stride": (1,), "dim": 8, "learning_starts": 0}


def states_in(space, count):
    return torch.randn(count, space.summary + (space.channels * 20 if space.channels else 0))


@pytest.mark.parametrize("heads", [0, 2, 32])
@pytest.mark.parametrize("space", SPACES)
def test_expanding_all_options_equals_taking_each(space, heads):
    dynamics, states = Dynamics(space, 3, CoreLayout(heads=heads)), states_in(space, 5)
    each = [dynamics(states, torch.full((1, 5), option)) for option in range(3)]
    torch.testing.assert_close(list(dynamics(states)), [torch.cat(parts) for parts in zip(*each, strict=True)])
    assert not torch.allclose(each[0].states, each[1].states)


@pytest.mark.parametrize("option", [1, 4])
@pytest.mark.parametrize("space", SPACES)
def test_a_head_learns_only_from_its_own_options(space, option):
    dynamics = Dynamics(space, 5, CoreLayout(heads=3))
    prediction = dynamics(states_in(space, 5), torch.full((1, 5), option))
    (prediction.reward.sum() + prediction.states.sum()).backward()
    for layer in (dynamics.output, dynamics.summary_change):
        shared, *of_each_head = (bool(part.any()) for part in layer.weight.grad.split(space.summary, 1))
        assert shared and of_each_head == [False, True, False]


def test_a_value_does_not_depend_on_where_a_pattern_lies():
    space, planes = StateSpace(6, 3, (16, 16)), torch.zeros(1, 3, 16, 16)
    planes[..., 5:7, 5:7] = torch.randn(3, 2, 2)
    readout, summary = Readout(space, 2, 1), torch.randn(1, 6)
    here, there, doubled = (readout(space.join(summary, each)) for each in (planes, planes.roll(3, 3), 2 * planes))
    torch.testing.assert_close(here, there)
    assert not torch.allclose(here, doubled)


def test_consistency_measures_each_part_against_its_own_variance():
    # The summary's variance is 2 and its squared errors are 1 and 1. The planes' are 8, and a mean of 2 and 0.
    observed = torch.tensor([[0.0, 0, 1], [2, 4, 5]])
    predicted = observed + torch.tensor([[1.0, 2, 0], [-1, 0, 0]])
    for scale in (1, 0.1):
        loss = Consistency(StateSpace(1, 2, (1, 1)), rate=1)(scale * predicted, scale * observed)
        assert loss.item() == pytest.approx(2 / 2 + 2 / 8)


def test_a_summary_that_never_varies_is_measured_against_a_tenth_of_the_planes_variance():
    observed = torch.tensor([[3.0, 0, 1], [3, 4, 5]])
    loss = Consistency(StateSpace(1, 2, (1, 1)), rate=1)(observed + torch.tensor([1.0, 0, 0]), observed)
    assert loss.item() == pytest.approx(2 / 0.8)


def test_a_plan_discounts_an_option_that_takes_less_than_a_step_by_its_duration():
    policy = make_learner(alg="VPN", env_id="CartPole-v1", gamma=0.25).policy
    policy.dynamics.output.weight.data.zero_()
    policy.dynamics.output.bias.data = torch.tensor([0, -0.5, 50])
    assert policy.expand(torch.ones(1, policy.settings.dim), torch.tensor([[0]]))[1].item() == pytest.approx(0.5)


@pytest.mark.parametrize("flags", [ON_PLANES, {"env_id": "CartPole-v1"}])
def test_the_values_loss_trains_the_dynamics_and_the_encoder(flags):
    learner = make_learner(alg="VPN", branch=(4,), **flags)
    learner.update(Progress()).metrics["loss/next_value"].backward()
    untouched = {name for name, weight in learner.policy.named_parameters() if weight.grad is None}
    assert untouched == {"dynamics.output.weight", "dynamics.output.bias"}


@pytest.mark.parametrize("alg", ["Q", "VPN"])
def test_bfloat16_gives_nearly_the_same_loss(alg, monkeypatch):
    monkeypatch.setattr("worker.nets.precision.has_bfloat16", lambda device: True)
    exact, low = (make_learner(alg=alg, branch=(4,), bfloat16=each, **ON_PLANES) for each in (False, True))
    rollouts = recorded_rollouts(exact)
    exact.update(Progress())
    low.policy.load_state_dict(exact.policy.state_dict())
    low.target.load_state_dict(exact.target.state_dict())
    first, second = (each.loss(rollouts[0]).loss.item() for each in (exact, low))
    assert first != second == pytest.approx(first, rel=0.03)


@pytest.mark.parametrize("alg", ["Q", "VPN"])
def test_it_is_the_default_everywhere_but_on_collect(alg):
    assert new_settings({"alg": alg}).options["core"] == "paper"
    assert new_settings({"alg": alg, "env_id": "CartPole-v1"}).options["core"] == "general"


def test_vpn_trains_as_the_paper_does_only_with_the_papers_core_or_the_map():
    cart, flags = {"alg": "VPN", "env_id": "CartPole-v1"}, ({}, {"model": "MAP"}, {"core": "general"})
    found = [algorithm_class(new_settings(each)) for each in (*flags, cart, cart | {"core": "paper"})]
    assert found == [PaperVPN, PaperVPN, VPN, VPN, PaperVPN]


def test_the_map_network_takes_no_other_core():
    with pytest.raises(InputError, match="MAP has a core of its own"):
        new_settings({"model": "MAP", "core": "general"})


def test_the_consistency_loss_reaches_the_encoder_only_through_the_change():
    learner = make_learner(alg="VPN", branch=(4,), **ON_PLANES)
    for layer in (learner.policy.dynamics.summary_change, learner.policy.dynamics.planes_change):
        layer.weight.data.zero_()
    learner.update(Progress()).metrics["loss/consistency"].backward()
    assert learner.policy.dynamics.planes_change.weight.grad.any()
    assert max(weight.grad.abs().max() for weight in learner.policy.encoder.parameters()) < 1e-6


def test_the_clock_is_no_plane_of_the_state():
    assert make_learner(alg="VPN", **ON_PLANES).policy.embedding.space == StateSpace(8, 4, (10, 10))


@pytest.mark.parametrize("alg", ["Q", "VPN"])
def test_it_learns_to_tell_places_apart(alg):
    policy = make_learner(alg=alg, branch=(4,), **ON_PLANES).policy
    torch.nn.init.zeros_(policy.embedding.places)
    encoded = torch.zeros(2, *policy.encoder.shape)
    encoded[0, :4, 4, 4] = encoded[1, :4, 5, 5] = 1
    optimiser = torch.optim.Adam(policy.parameters(), 0.003)
    for _ in range(60):
        optimiser.zero_grad()
        here, there = policy.action_values(encoded)[:, 0]
        (here - there - 1).square().backward()
        optimiser.step()
    assert (here - there).item() == pytest.approx(1, abs=0.3)
