"""The map network with several outcomes for each option."""

import numpy as np
import pytest
import torch
from parts import make_learner

from launch.runs.configure import new_settings
from worker.common.errors import InputError
from worker.config.presets import read_preset
from worker.envs.collect.mazes import Mazes
from worker.nets.centred import centre
from worker.training.update_rules import LocalOptimiser, update_rule
from worker.training.vectors import WEIGHTS, flatten

RIGHT = torch.tensor([1])
UNDERFOOT = 15 * 15 + 15 * 15 // 2


def state(corridor, time_left=1.0):
    """A corridor with a junction at its third cell, and a goal far away."""
    layout = ["#" * 10, f"#{corridor}####", "###.######", "###.######", "###.....x#", *["#" * 10] * 5]
    planes = centre(torch.from_numpy(Mazes.from_layout(layout, 10).planes()))
    return torch.cat([planes.flatten(1).float(), torch.tensor([[time_left]])], 1)


@pytest.mark.parametrize(
    ("before", "after", "outcome", "underfoot"),
    [
        ("o....", "..o..", 4, 0),
        ("o....", "....o", 8, 0),
        ("....o", "....o", 0, 0),
        ("ox...", ".o...", 3, 0),
        ("o.x..", "..ox.", 4, 1),
        ("o..x.", "..o..", 5, -1),
    ],
    ids=["stops", "slips", "bumps", "collects", "the goal gets away", "the goal comes to meet it"],
)
def test_an_outcome_is_read_from_the_next_map_and_leads_to_it(before, after, outcome, underfoot):
    dynamics = make_learner(model="MAP", chance_nodes=True).policy.dynamics
    states, real = state(before), state(after, 0.9)
    outcomes, changes = dynamics.observed(states, RIGHT, real)
    assert (outcomes.item(), changes.item()) == (outcome, pytest.approx(-2))
    (following,) = dynamics.next_states(states, torch.tensor([0]), RIGHT, outcomes, changes)
    assert following[UNDERFOOT] == underfoot
    assert following[: 15 * 15].equal(real[0, : 15 * 15])
    assert following.sum() == pytest.approx(real.sum())


@torch.no_grad()
def test_an_options_value_is_the_expectation_over_all_but_its_rarest_outcomes():
    policy = make_learner(model="MAP", chance_nodes=True, branch=(4,), gamma=0.9).policy.eval()
    outputs = policy.dynamics.network.output
    outputs.weight.zero_()
    # For each outcome: the logit, the reward, the duration, the logit of going on and the change of time.
    table = outputs.bias.view(16, 5).fill_(-30)
    table[4], table[8] = torch.tensor([np.log(6), -0.4, 2, 30, -2]), torch.tensor([np.log(2), -0.8, 4, 0, -4])
    table[3] = torch.tensor([np.log(0.1), 100, 1, 30, -1])
    policy.value.network.output.weight.mul_(100)

    stops, slips = policy.value(torch.cat([state("..o..", 0.9), state("....o", 0.8)]))
    expected = 0.75 * (-0.4 + 0.9**2 * stops) + 0.25 * (-0.8 + 0.5 * 0.9**4 * slips)
    torch.testing.assert_close(policy.action_values(state("o...."))[0, 1], expected)
    expansion = policy.expand(state("o...."))
    torch.testing.assert_close(expansion.states[:, 1], state("..o..", 0.9))
    assert expansion.discounts[0, 1] == pytest.approx(0.75 * 0.9**2)


def test_the_model_learns_how_likely_each_outcome_is():
    learner = make_learner(**read_preset("collect-fast-stochastic") | {"num_envs": 256, "num_workers": 1})
    policy, weights = learner.policy, flatten(learner.policy.dynamics)[WEIGHTS]
    parameters = list(policy.dynamics.parameters())
    optimiser = LocalOptimiser(update_rule(learner.settings, [p.shape for p in parameters]), weights)

    def random_steps(length):
        rollout = learner.actor.rollout(length, None)
        return policy.encoder.unroll(rollout, rollout.starts)[0], rollout.steps(*rollout.valid.nonzero().T)

    def confidence_and_accuracy():
        states, steps = random_steps(8)
        actual, _ = policy.dynamics.observed(states, steps.actions, policy.encoder.perceive(steps.next_observations))
        confidence, likeliest = policy.dynamics(states, steps.actions[:, None]).logit[:, 0].softmax(1).max(1)
        return confidence.mean().item(), (likeliest == actual).float().mean().item()

    assert max(confidence_and_accuracy()) < 0.5
    for _ in range(120):
        gradients = torch.autograd.grad(sum(policy.predict(*random_steps(1))[1].values()) / 256, parameters)
        weights += optimiser.change(torch.cat([gradient.flatten() for gradient in gradients]), 0.02)
    confidence, accuracy = confidence_and_accuracy()
    assert 0.75 < accuracy < 0.95
    assert confidence == pytest.approx(accuracy, abs=0.05)


def test_only_the_map_network_has_chance_nodes():
    with pytest.raises(InputError, match="--chance-nodes: only -mo MAP"):
        new_settings({"chance_nodes": True})
