"""Each loss against values worked out by hand, with networks replaced by plain arithmetic."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from parts import PLAIN, Function, make_learner, recorded_rollouts, rollout_of

from ps.messages import Progress
from worker.algorithms.vpn.paper.learner import every_nth
from worker.returns import rollout_returns

# One episode goes 1 → 2 → 3 and terminates. After the reset, the next goes 4 → 5 and the rollout ends.
ROLLOUT = rollout_of([1, 2, 3, 4, 5], [0, 1, 0, 1], [1, 2, 0, -1], [1, 2, 0, 2], ".TR.")


def learner_on_raw_states(**flags):
    learner = make_learner(env_id="tasks:Counter-v0", gamma=0.5, **PLAIN | flags)
    learner.policy.encoder.body = learner.target.encoder.body = Function(lambda image, vector: vector)
    return learner


def all_options(states, options):
    if options is None:
        return states.repeat(2, 1), torch.arange(2).repeat_interleave(len(states))
    return states, options


def transition(states, options=None):
    """s′ = s + o"""
    states, options = all_options(states, options)
    return states + options[:, None]


def outcome(states, options=None):
    """reward = s / 2, duration = 1 + o"""
    states, options = all_options(states, options)
    return states[:, 0] / 2, 1.0 + options


def with_toy_model(learner):
    """V(s) = s, and twice that in the target network."""
    for network, scale in ((learner.policy, 1), (learner.target, 2)):
        network.transition, network.outcome = Function(transition), Function(outcome)
        network.value = Function(lambda states, scale=scale: scale * states[:, 0])
    return learner


@pytest.mark.parametrize(("ld", "first_advantage"), [(1.0, 1 + 0.5 * 2 - 0.5), (0.5, 1 + 0.5 * 1.5 - 0.5)])
def test_a3c_loss(ld, first_advantage):
    learner = learner_on_raw_states(alg="A3C", ld=ld)
    learner.policy.critic = Function(lambda states: states / 2)
    learner.policy.actor = Function(lambda states: torch.tensor([0.25, 0.75]).log().expand(len(states), 2))
    advantages = [first_advantage, 2 - 1, -1 + 0.25 * 2.5 - 2]
    policy = -sum(math.log(p) * a for p, a in zip([0.25, 0.75, 0.75], advantages, strict=True))
    entropy = -3 * (0.25 * math.log(0.25) + 0.75 * math.log(0.75))

    update = learner.loss(ROLLOUT)

    assert update.steps == 6
    assert update.loss.item() == pytest.approx(policy + 0.25 * sum(a * a for a in advantages) - 0.01 * entropy)


def test_a3c_trains_the_critic_only_through_its_squared_error():
    learner = make_learner(env_id="tasks:Counter-v0", alg="A3C", value_coef=0.0)
    learner.loss(ROLLOUT).loss.backward()
    assert not learner.policy.critic.weight.grad.any()
    assert learner.policy.actor.weight.grad.any()


def test_q_loss():
    # Q is 1, 3 and 5. The returns are 1 + 0.5 · 2, then 2, then −1 + 0.25 · 2 · (5 + 1): errors 1, 1 and 3.
    update = with_toy_model(learner_on_raw_states(alg="Q")).loss(ROLLOUT)
    assert update.loss.item() == pytest.approx(0.5 + 0.5 + 2.5)


def test_advantage_learning_lowers_the_targets_of_all_but_the_best_action():
    # Only the first action is not the best, by 1. So its target falls from 2 to 1.5, and its error to 0.5.
    update = with_toy_model(learner_on_raw_states(alg="Q", action_gap=0.5)).loss(ROLLOUT)
    assert update.loss.item() == pytest.approx(0.125 + 0.5 + 2.5)


@pytest.mark.parametrize(("legal", "expected"), [(None, [0.1, 0.9]), ([True, False], [1.0, 0.0])])
def test_centring_keeps_the_loss_and_takes_the_expected_advantage_off_its_gradient(legal, expected, monkeypatch):
    # Q is 1 and 2 everywhere, and the returns are 1 + 0.5 · 2, then 2, then −1 + 0.25 · 12 or, if masked, 10.
    learner = with_toy_model(learner_on_raw_states(alg="Q", centre_advantages=True, eps=0.2))
    values = torch.tensor([1.0, 2.0], requires_grad=True)
    learner.policy.action_values = lambda states: values.expand(len(states), 2)
    if legal:
        monkeypatch.setattr(type(learner.policy.task), "legal", lambda _, rows: torch.tensor([legal] * len(rows)))
    loss = learner.loss(ROLLOUT).loss
    loss.backward()
    errors = torch.tensor([-1.0, 0.5 if legal else 0.0])
    assert loss.item() == pytest.approx(errors.square().sum().item() / 2)
    torch.testing.assert_close(values.grad, errors - errors.sum() * (torch.tensor(expected) - 0.5))


def test_vpn_loss():
    # The target's best Q at 5 is 2.5 + 0.5 · 10, so the returns from the next states are 2, 0 and 7.5.
    # One step ahead, from 1, 2 and 4, the states are 1, 3 and 5. Only the first unroll goes on, to 2.
    update = with_toy_model(learner_on_raw_states(alg="VPN", branch=(2,), prediction_step=3)).loss(ROLLOUT)
    value = (0.5 + 2.5 + 2.0) + 1.5
    reward = (0.125 + 0.5 + 2.5) + 1.0
    assert update.metrics["loss/value"].item() == pytest.approx(value)
    assert update.metrics["loss/reward"].item() == pytest.approx(reward)
    assert update.metrics["loss/duration"].item() == 0
    assert update.loss.item() == pytest.approx(value + reward)


def test_vpn_takes_the_gap_off_the_reward_that_it_predicts():
    # Q(s, ·) is s and 0.75 s + 0.25. So the gaps at 1, 2 and 4 are 0, 0.25 and 0.75, and the rewards 1, 1.875, −1.375.
    learner = with_toy_model(learner_on_raw_states(alg="VPN", branch=(2,), prediction_step=1, action_gap=0.5))
    metrics = learner.loss(ROLLOUT).metrics
    assert metrics["loss/reward"].item() == pytest.approx(0.125 + 0.875**2 / 2 + 2.875)
    assert metrics["loss/value"].item() == pytest.approx(5.0)


def test_the_gap_of_a_pruned_option_is_that_of_the_worst_that_was_kept():
    learner = learner_on_raw_states(alg="VPN")
    learner.policy.action_values = lambda states, legal: torch.tensor([-math.inf, 1.0]).expand(len(states), 2)
    assert not learner.gaps(ROLLOUT).any()


def test_without_overlap_each_step_is_in_one_unroll():
    # As above, less the unroll from 2.
    learner = with_toy_model(learner_on_raw_states(alg="VPN", branch=(2,), prediction_step=3, overlap=False))
    metrics = learner.loss(ROLLOUT).metrics
    assert metrics["loss/value"].item() == pytest.approx(0.5 + 2.0 + 1.5)
    assert metrics["loss/reward"].item() == pytest.approx(0.125 + 2.5 + 1.0)


@given(st.text("x.", min_size=1, max_size=20), st.integers(1, 4))
def test_unrolls_start_afresh_with_each_episode(steps, length):
    expected = ".".join("".join(".x"[at % length == 0] for at in range(len(run))) for run in steps.split("."))
    found = every_nth(torch.tensor([[step == "x"] for step in steps]), length)
    assert "".join(".x"[mark] for mark in found[:, 0].tolist()) == expected


@pytest.mark.parametrize("alg", ["Q", "VPN"])
@pytest.mark.parametrize("flags", [{"model": "LSTM"}, {"env_id": "Taxi-v4", "action_mask": "info"}, {"t_max": 1}])
def test_the_values_that_acting_found_give_the_same_returns(alg, flags):
    small = {"env_id": "CartPole-v1", "num_envs": 6, "t_max": 7, "max_episode_length": 12, "ld": 0.5, "dim": 8}
    learner = make_learner(alg=alg, core="paper", normalize_rewards=False, **small | flags)
    learner.target, rollouts, found, returns = learner.policy, recorded_rollouts(learner), [], learner.returns
    learner.returns = lambda rollout: found.append(returns(rollout)) or found[-1]
    for _ in range(4):
        learner.update(Progress())
    for rollout, own in zip(rollouts, found, strict=True):
        torch.testing.assert_close(own, returns(rollout))


@pytest.mark.parametrize("flags", [{"model": "LSTM"}, {"env_id": "Taxi-v4", "action_mask": "info"}, {"t_max": 1}])
def test_the_values_that_acting_found_give_the_same_gaps(flags):
    small = {"env_id": "CartPole-v1", "num_envs": 6, "t_max": 7, "max_episode_length": 12, "ld": 0.5, "dim": 8}
    learner = make_learner(alg="VPN", core="paper", action_gap=0.5, buf=0, branch=(4,), **small | flags)
    learner.target, rollouts, found, gaps = learner.policy, recorded_rollouts(learner), [], learner.gaps
    learner.gaps = lambda rollout: found.append(gaps(rollout)) or found[-1]
    for _ in range(4):
        learner.update(Progress())
    assert torch.cat(found).any()
    for rollout, own in zip(rollouts, found, strict=True):
        torch.testing.assert_close(own, gaps(rollout))


def test_the_random_buffer_adds_only_reward_and_duration_losses():
    learner = with_toy_model(learner_on_raw_states(alg="VPN", branch=(2,), prediction_step=1, buf=100))
    learner.buffer.sample = lambda count: rollout_of([2, 3], [0], [1.5], [4], ".")
    metrics = learner.loss(ROLLOUT).metrics
    assert metrics["loss/value"].item() == pytest.approx(5.0)
    assert metrics["loss/reward"].item() == pytest.approx(3.125 + 0.125)
    assert metrics["loss/duration"].item() == pytest.approx(2.5)


def test_buffer_segments_are_real_trajectories_and_the_buffer_stays_bounded():
    buffer = make_learner(env_id="tasks:Counter-v0", alg="VPN", core="paper", buf=60, t_max=6, num_envs=4).buffer
    for _ in range(3):
        sample = buffer.sample(50)
    assert torch.equal(sample.rewards[sample.valid], sample.vectors[:-1, :, 0][sample.valid] + 1)
    assert 1 < len(sample.actions.T.unique(dim=0)) <= 10


@given(st.lists(st.sampled_from([".", ".", "TR", "CR"]), min_size=1, max_size=8), st.sampled_from([0, 0.3, 1]))
def test_returns_equal_their_recursive_definition(pieces, ld):
    ends = "".join(pieces)[:8]
    count = len(ends)
    values, rewards, durations = torch.randn(count + 1), torch.randn(count), torch.randint(1, 4, (count,))
    rollout = rollout_of(values.tolist(), [0] * count, rewards.tolist(), durations.tolist(), ends)

    def naive(t):
        if ends[t] == "T":
            return rewards[t]
        is_last = ends[t] == "C" or t == count - 1
        later = values[t + 1] if is_last else (1 - ld) * values[t + 1] + ld * naive(t + 1)
        return rewards[t] + 0.9 ** durations[t] * later

    returns, _ = rollout_returns(rollout, rollout.vectors[rollout.bootstraps(ld)][:, 0], 0.9, ld)
    expected = torch.tensor([naive(t) for t in range(count) if ends[t] != "R"])
    torch.testing.assert_close(returns[:, 0][rollout.valid[:, 0]], expected)
