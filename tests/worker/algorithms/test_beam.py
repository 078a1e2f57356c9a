import math
from dataclasses import replace

import pytest
import torch
from gymnasium.spaces import Discrete
from parts import make_learner

from worker.algorithms.vpn.paper import planning
from worker.algorithms.vpn.paper.beam import plan_in_beam
from worker.algorithms.vpn.planner import best_line


def naive_q(network, state, branch, width):
    """Lines as a list of (estimate, first option, earned, discount, state)."""
    lines = [(0, None, 0, 1, state)]
    for level, kept in enumerate(branch, 1):
        offered = []
        for _, first, earned, discount, state in lines:
            children = []
            for option, (reward, factor, value, after) in enumerate(zip(*(p[0] for p in network.expand(state)))):  # noqa: B905
                own, later = earned + discount * reward.item(), discount * factor.item()
                children.append(
                    (own + later * value.item(), option if first is None else first, own, later, after[None])
                )
            offered += sorted(children, key=lambda line: -line[0])[: kept if level < len(branch) else None]
        lines = sorted(offered, key=lambda line: -line[0])[:width]
    return [max((line[0] for line in offered if line[1] == option), default=-math.inf) for option in range(4)]


@pytest.mark.parametrize(("branch", "width"), [((4, 4), 1), ((4, 4, 4, 4), 3), ((2, 9, 1, 2), 5), ((4, 4, 4), 99)])
@pytest.mark.parametrize("network", [{"f_num": (4, 4, 33)}, {"model": "MLP", "h_dim": (8,)}])
@torch.no_grad()
def test_the_search_equals_a_naive_one(branch, width, network, monkeypatch):
    monkeypatch.setattr("worker.algorithms.vpn.paper.networks.FLOATS_PER_PASS", 300)
    policy = make_learner(branch=branch, beam=width, **network).policy
    for head in (policy.value, policy.outcome.reward):
        head.output.weight.normal_(std=0.3)
    states = torch.randn(5, *policy.encoder.shape)
    expected = torch.tensor([naive_q(policy, state[None], branch, width) for state in states])
    torch.testing.assert_close(policy.action_values(states), expected, atol=1e-3, rtol=1e-4)


class Corridor:
    """Option 0 ends the episode and pays 1. Option 1 goes on, and its third step ends it and pays 5."""

    def __init__(self):
        self.expansions = 0

    def __call__(self, states):
        self.expansions += 1
        is_last = (states == 2).float()
        rewards, discounts = (
            torch.cat([1 - (states > 0).float(), 5 * is_last], 1),
            torch.cat([0 * states, 1 - is_last], 1),
        )
        return planning.Expansion(rewards, discounts, 0.1 * discounts, (states + 1)[:, None].expand(-1, 2, -1))


def test_a_line_that_has_ended_takes_one_place_and_the_search_ends_with_the_last():
    corridor = Corridor()
    assert plan_in_beam(corridor, torch.zeros(1, 1), (2,) * 50, 2, width=2).tolist() == [[1, 5]]
    assert corridor.expansions == 4


def test_an_illegal_option_never_wins():
    values = plan_in_beam(Corridor(), torch.zeros(1, 1), (2,) * 5, 2, torch.tensor([[True, False]]), width=4)
    assert values.argmax() == 0


def test_the_weighed_line_stops_at_the_predicted_end():
    network = make_learner(alg="VPN", f_num=(2, 2, 2), branch=(2,) * 9, beam=4).policy
    network.expand, network.task = Corridor(), replace(network.task, action_space=Discrete(2))
    assert best_line(network.weighed_actions(torch.zeros(1, 1), None)) == [1, 1, 1]
