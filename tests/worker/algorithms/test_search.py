"""The general VPN's search, its loss, and the plan that it shows."""

import math

import numpy as np
import pytest
import torch
from harness import USER_CODE
from learning import trained_policy
from parts import make_learner, rollout_of, stored
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

from launch.views.plan import as_text, plan_lines
from ps.messages import Progress
from worker.algorithms.vpn.beam import search_in_beam, weighed_in_beam
from worker.algorithms.vpn.learner import tempered
from worker.algorithms.vpn.planner import WeighedAction, best_line
from worker.algorithms.vpn.search import Nodes, search
from worker.algorithms.vpn.unrolling import prediction_errors
from worker.evaluation.scoring import evaluate
from worker.nets.general_model import Prediction


@pytest.fixture(autouse=True)
def in_the_users_folder(monkeypatch):
    monkeypatch.chdir(USER_CODE)


class Tables:
    """A random model whose states are indices."""

    def __init__(self, seed, is_masked, states=30, actions=5):
        rng = torch.Generator().manual_seed(seed)
        self.rewards, self.discounts, self.q_values, chances = torch.rand(4, states, actions, generator=rng)
        self.values, self.next = torch.rand(states, generator=rng), torch.randint(states, chances.shape, generator=rng)
        self.legal = (chances > 0.5) | (chances == chances.amax(1, keepdim=True)) if is_masked else None

    def nodes(self, states):
        return Nodes(
            states, self.values[states], self.q_values[states], None if self.legal is None else self.legal[states]
        )

    def expand(self, states, actions):
        rewards, discounts, after = (
            each[states, actions].flatten() for each in (self.rewards, self.discounts, self.next)
        )
        return rewards, discounts, self.nodes(after)

    def naive(self, state, branch):
        """The Q-value of each action that is tried."""
        allowed = [a for a in range(self.q_values.shape[1]) if self.legal is None or self.legal[state, a]]
        tried = sorted(allowed, key=lambda a: -self.q_values[state, a])
        found = {}
        for action in tried[: branch[0]] if branch else tried:
            found[action] = self.q_values[state, action].item()
            if branch:
                after = self.next[state, action]
                gain = max(self.naive(after, branch[1:]).values()) - max(self.naive(after, ()).values())
                ahead = self.rewards[state, action] + self.discounts[state, action] * (self.values[after] + gain)
                found[action] = (found[action] + len(branch) * ahead.item()) / (len(branch) + 1)
        return found


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("branch", [(1,), (9,), (3, 2), (4, 1, 3)])
def test_it_equals_a_naive_search_that_tries_only_legal_actions_at_every_depth(branch, is_masked):
    model = Tables(len(branch), is_masked)
    plan = search(model, model.nodes(torch.arange(30)), branch)
    for state in range(30):
        expected, weighed = model.naive(state, branch), plan.weighed_at(state)
        assert {each.action: each.q_value for each in weighed} == pytest.approx(expected, abs=1e-5)
        assert plan.q_values[state].argmax() == max(expected, key=expected.get) == weighed[0].action
        after = model.next[state, weighed[0].action]
        assert {each.action for each in weighed[0].deeper} == (
            model.naive(after, branch[1:]).keys() if branch[1:] else set()
        )


def naive_beam(model, state, branch, width):
    """The best estimate for each first action. A line is (first action, earned, discount, state)."""

    def offers(state):
        legal = [a for a in range(model.q_values.shape[1]) if model.legal is None or model.legal[state, a]]
        return sorted(((model.q_values[state, a].item(), a) for a in legal), reverse=True)

    lines = [(None, 0, 1, state)]
    for kept in branch:
        offered = []
        for first, earned, discount, state in lines:
            for q_value, action in offers(state)[: kept if discount else 1]:
                later = discount * model.discounts[state, action].item()
                total = earned + discount * model.rewards[state, action].item()
                line = action if first is None else first, total, later * (later >= 0.02), model.next[state, action]
                offered.append((earned + discount * q_value, line))
        lines = [line for _, line in sorted(offered, key=lambda each: -each[0])[:width]]
    found = {}
    for first, earned, discount, state in lines:
        found[first] = max(found.get(first, -math.inf), earned + discount * offers(state)[0][0])
    return found


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize(("branch", "width"), [((5, 5), 1), ((3, 2, 9), 4), ((5,) * 12, 7), ((5, 5, 5), 999)])
def test_the_beam_equals_a_naive_one(branch, width, is_masked):
    model = Tables(width, is_masked)
    estimates = search_in_beam(model, model.nodes(torch.arange(30)), branch, width)
    for state in range(30):
        expected = naive_beam(model, state, branch, width)
        assert estimates[state].tolist() == pytest.approx([expected.get(a, -math.inf) for a in range(5)], abs=1e-5)
        weighed = weighed_in_beam(model, model.nodes(torch.tensor([state])), branch, width)
        assert [each.action for each in weighed] == sorted(expected, key=expected.get, reverse=True)
        assert weighed[0].reward == model.rewards[state, weighed[0].action]


def test_a_beam_finds_a_late_reward_and_steps_only_the_lines_that_go_on():
    """Action 0 ends the episode, and pays 1 at the start. Action 1 goes on, and its third step ends it and pays 5."""
    model, stepped = Tables(0, False, states=3, actions=2), []
    model.next, model.discounts = torch.tensor([[0, 1], [0, 2], [0, 0]]), torch.tensor([[0, 1.0], [0, 1], [0, 0]])
    model.rewards, model.q_values = torch.tensor([[1.0, 0], [0, 0], [0, 5]]), torch.tensor([[1, 0.1], [0, 0.1], [0, 2]])
    assert best_line(weighed_in_beam(model, model.nodes(torch.tensor([0])), (2,) * 50, 2)) == [1, 1, 1]
    model.expand = lambda states, actions: stepped.append(len(states)) or Tables.expand(model, states, actions)
    assert search_in_beam(model, model.nodes(torch.tensor([0])), (2,) * 50, 2).tolist() == [[1, 5]]
    assert stepped == [2, 1, 1]


def test_depth_does_not_count_against_an_outcome_that_will_be_seen_before_the_next_choice():
    """Action 0 leads to a coin toss, and naming the coin then pays 1. Action 1 leads to a sure 0.8."""
    model = Tables(0, False, states=4, actions=2)
    model.next, model.discounts = torch.tensor([[1, 2], [3, 3], [3, 3], [3, 3]]), torch.ones(4, 2)
    model.rewards = torch.tensor([[0, 0], [0.5, 0.5], [0.8, 0.8], [0, 0]])
    model.values, model.q_values = torch.tensor([1, 1, 0.8, 0]), model.rewards.clone()
    model.q_values[0] = torch.tensor([1, 0.8])
    assert search(model, model.nodes(torch.tensor([0])), (2, 2, 2)).q_values.tolist() == [pytest.approx([1, 0.8])]


def test_a_plans_arithmetic_grows_no_faster_than_the_number_of_actions():
    def operations(actions):
        network = make_learner(alg="VPN", env_id="planning:Wide", env_arg={"actions": actions}, dim=8).policy
        with FlopCounterMode(display=False) as counter:
            network.action_values(torch.zeros(2, *network.encoder.shape))
        return counter.get_total_flops()

    assert operations(500) < operations(5000) <= 10 * operations(500)


# One episode goes 1 → 2 → 3 and terminates. After the reset, the next goes 4 → 5 and the rollout ends.
ROLLOUT = rollout_of([1, 2, 3, 4, 5], [0, 1, 0, 1], [1, 2, 0, -1], [1, 1, 0, 1], ".TR.")


def toy_learner(**flags):
    """V(s) = s and Q(s, a) = s − a. An action adds 1 to the state, pays its own number, and never ends the episode."""
    plain = {"env_id": "tasks:Counter-v0", "gamma": 0.5, "ld": 0.5, "normalize": False, "normalize_rewards": True}
    learner = make_learner(alg="VPN", branch=(2,), **plain | flags)
    network = learner.target = learner.policy

    def predict(states, actions):
        after, ones = states.repeat(len(actions), 1) + 1, torch.ones(actions.numel())
        return Prediction(after, actions.flatten().float(), ones, 50 * ones)

    network.predict = predict
    network.nodes_and_legal_logits = lambda states: (Nodes(states, states[:, 0], states - torch.arange(2), None), None)
    network.observed = lambda rollout: network.nodes(rollout.vectors.flatten(0, 1))
    return learner


def test_the_loss():
    # The plan's Q is ½ (s − a) + ½ (a + ½ (s + 1)) = 0.75 s + 0.25 for both actions: 1, 1.75, 2.5, 3.25 and 4.
    # The returns from 1, 2 and 4 are 1 + ½ (½ · 1.75 + ½ · 2) = 1.9375, 2, and −1 + ½ · 4 = 1.
    # The targets of their values lie half way to the plan's: 1.46875, 1.875 and 2.125.
    losses = {name: value.item() for name, value in toy_learner(prediction_step=1).loss(ROLLOUT).metrics.items()}
    assert losses["loss/q"] == pytest.approx((0.9375**2 + 1**2 + 2**2) / 2)
    assert losses["loss/value"] == pytest.approx((0.46875**2 + 0.125**2 + 1.875**2) / 2)
    assert losses["loss/search"] == pytest.approx(3 * 0.25 / 2)
    assert losses["loss/reward"] == pytest.approx((1 + 1 + 4) / 2)
    assert losses["loss/end"] == pytest.approx(50)
    # The model leads from 1 to 2 and from 4 to 5. From 5 the rollout has no step.
    assert losses["loss/next_value"] == pytest.approx((0.125**2 + 1**2) / 2)
    assert losses["loss/next_q"] == pytest.approx(1 / 2)
    assert losses["loss/consistency"] == 0


@pytest.mark.parametrize(("error", "loss", "slope"), [(0, 0, 1), (2, 2, 1), (8, 2 + 2 * np.log(4), 1 / 4)])
def test_a_large_error_of_the_state_weighs_in_inverse_proportion(error, loss, slope):
    error = torch.tensor(float(error), requires_grad=True)
    result = tempered(error, knee=2)
    assert (result.item(), torch.autograd.grad(result, error)[0].item()) == pytest.approx((loss, slope))


def test_no_unroll_crosses_an_episodes_end():
    # The first segment unrolls from 1 for two steps, and from 4. The second has a root only where it resets.
    reward = toy_learner(prediction_step=3).loss(ROLLOUT).metrics["loss/reward"]
    assert reward.item() == pytest.approx((1 + 1 + 4) / 2 / 2)


def test_the_models_errors_have_a_curve_for_each_depth():
    rollout = rollout_of([1, 2, 5, 9], [0, 1, 0], [3, 2, 0], [1, 1, 1], "..T")
    curves = {name: value.item() for name, value in prediction_errors(toy_learner().policy, rollout, 3).items()}
    by_depth = {
        name: [curves[f"model/{name}_error/depth_{d}"] for d in (1, 2, 3)] for name in ("reward", "value", "end")
    }
    assert by_depth == {"reward": [3, 1, 0], "value": [0, 2, 0], "end": [0, 0, 1]}
    assert curves["model/state_error/depth_2"] == pytest.approx(2 / 0.1**0.5)
    update = make_learner(alg="VPN", env_id="CartPole-v1", learning_starts=0, dim=8).update(Progress())
    assert update.metrics.keys() >= curves.keys()


def test_it_learns_which_actions_will_be_legal_and_plans_with_only_those():
    untrained, network = trained_policy("VPN", 2, env_id="planning:Gates", action_mask="info", branch=(3, 3))
    assert untrained < 0.9 < evaluate(network, 50, 0).mean
    at_start = torch.eye(4)[:1]
    state = network.encoder.encode([torch.zeros(1, 0, 0, 0), network.encoder.normalisers.each[1](at_start)])
    with torch.no_grad():
        weighed = network.weighed_actions(state, None)
    assert {each.action: [below.action for below in each.deeper] for each in weighed} == {0: [1], 1: [2], 2: [0]}


def test_a_long_plan_is_shown_by_its_best_line():
    def tree(depth, width):
        return [
            WeighedAction(action, 3, 1, 0.9, 2.22, tree(depth - 1, width) if depth > 1 else [])
            for action in range(width)
        ]

    assert as_text(plan_lines(tree(1, 1), str)[1]).split() == ["0", "1.00", "0.90", "2.22", "3.00"]
    assert [cells[0] for cells, _ in plan_lines(tree(2, 2), str)[1:]] == ["0", "  0", "  1", "1", "  0", "  1"]
    lines = plan_lines(tree(3, 3), str)[1:]
    assert [(cells[0], is_best) for cells, is_best in lines] == [
        ("0", True),
        ("  0", True),
        ("    0", True),
        ("1", False),
        ("2", False),
    ]
    assert plan_lines(tree(1, 500), str)[-1][0] == ["481 more"]
    assert best_line(tree(3, 2)) == [0, 0, 0]


def test_play_draws_the_plan_as_text_and_beside_a_picture(command, tmp_path):
    flags = {"alg": "VPN", "env_id": "Taxi-v4", "action_mask": "info", "max_episode_length": 2, "dim": 8}
    file = stored(make_learner(**flags).policy, tmp_path / "taxi.pt")
    assert " ".join(command("play", file).split()).count("action reward discount value Q") == 2
    file = stored(make_learner(**flags | {"env_id": "CartPole-v1", "action_mask": "none"}).policy, tmp_path / "pole.pt")
    command("play", file, "--gif", tmp_path / "plan.gif")
    picture = np.asarray(Image.open(tmp_path / "plan.gif").convert("RGB"))
    assert picture.shape[0] == 400 and picture[:, 600:].any()
