import math

import pytest
import torch
from parts import make_learner

from worker.algorithms.vpn.paper import planning


def naive_q(network, state, branch):
    """The definition, one state and one option at a time."""
    depth, steps = len(branch), []
    for option in torch.arange(4)[:, None]:
        reward, duration = network.outcome(state, option)
        after = network.transition(state, option)
        steps.append((reward.item(), network.settings.gamma ** duration.item(), network.value(after).item(), after))
    one_step = [reward + discount * value for reward, discount, value, _ in steps]
    if depth == 1:
        return one_step
    planned = [-math.inf] * 4
    for option in sorted(range(4), key=one_step.__getitem__)[-branch[0] :]:
        reward, discount, value, after = steps[option]
        best = max(naive_q(network, after, branch[1:]))
        planned[option] = reward + discount * (value / depth + (depth - 1) / depth * best)
    return planned


@pytest.mark.parametrize("branch", [(4,), (4, 4, 4), (2, 3, 1), (9, 1, 2, 1)])
@pytest.mark.parametrize("network", [{"f_num": (4, 4, 33)}, {"model": "MLP", "h_dim": (8,)}])
@torch.no_grad()
def test_the_planner_equals_the_naive_recursion(branch, network):
    policy = make_learner(branch=branch, **network).policy
    for head in (policy.value, policy.outcome.reward, policy.outcome.duration):
        head.output.weight.normal_(std=0.3)
    states = torch.randn(3, *policy.encoder.shape)
    expected = torch.tensor([naive_q(policy, state[None], branch) for state in states])
    torch.testing.assert_close(policy.action_values(states), expected, atol=1e-3, rtol=1e-4)


@torch.no_grad()
def test_no_pass_is_larger_than_the_budget_and_the_result_is_the_same():
    policy, states, sizes = make_learner(model="MLP", h_dim=(8,)).policy, torch.randn(20, 8), []

    def expand(states):
        sizes.append(len(states))
        return policy.expand(states)

    whole = planning.plan(expand, states, (4, 4, 4), 4)
    assert sizes == [20, 80, 320]
    sizes.clear()
    torch.testing.assert_close(planning.plan(expand, states, (4, 4, 4), 4, floats=7 * 4 * 8), whole)
    assert max(sizes) == 7


def test_a_pruned_option_never_wins_however_bad_the_others_are():
    def expand(states):
        rewards = torch.tensor([[-1000.0, -2000.0]]).expand(len(states), 2)
        return planning.Expansion(rewards, torch.ones_like(rewards), rewards * 0, states[:, None].expand(-1, 2, -1))

    assert planning.plan(expand, torch.zeros(1, 1), (1, 1), 2).tolist() == [[-1500, -math.inf]]
