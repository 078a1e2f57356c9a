"""The losses of DQN, TD3 and TD7, against values worked out by hand."""

import pytest
import torch
from parts import Function, make_learner

from launch.runs.configure import new_settings
from ps.messages import Follower, Progress
from worker.algorithms import DQN
from worker.algorithms.dqn.networks import CellsAndMaxima
from worker.algorithms.parts.deterministic import policy_loss, saturation
from worker.algorithms.td7.networks import with_unit_mean_size
from worker.nets.layers import features
from worker.replay import Transitions
from worker.rollouts import Observation

RAW = {"normalize": False, "bfloat16": False}


def batch_of(states, actions, rewards, discounts, next_states, weights):
    def seen(rows):
        return Observation(torch.zeros(len(rows), 0, 0, 0), torch.tensor(rows, dtype=torch.float32))

    rewards, discounts, weights = torch.tensor([rewards, discounts, weights], dtype=torch.float32)
    return Transitions(seen(states), torch.tensor(actions), rewards, discounts, seen(next_states), weights, None)


def terms(update):
    return {name.removeprefix("loss/"): loss for name, loss in update.metrics.items() if name.startswith("loss/")}


def dqn_on_tables(**flags):
    """Q(s, ·) is the observation's first two numbers, and Q̄(s, ·) the other two."""
    learner = make_learner(alg="DQN", env_id="CartPole-v1", duelling=False, action_gap=0.5, **RAW | flags)
    for network, part in (learner.policy, slice(2)), (learner.target, slice(2, 4)):
        network.encoder.body = Function(lambda image, vector: vector)
        network.head = Function(lambda states, part=part: states[:, part])
    return learner


TABLES = batch_of([[1, 3, 0, 0], [2, 0, 0, 0]], [0, 0], [1, 7], [0.5, 0], [[5, 4, 6, 10], [0, 0, 9, 9]], [1, 0.5])


@pytest.mark.parametrize(("double", "next_value"), [(True, 6), (False, 10)])
def test_dqn_loss(double, next_value):
    update = dqn_on_tables(double=double).loss(TABLES)
    errors = 1 + 0.5 * next_value - 0.5 * (3 - 1) - 1, 7 - 2
    assert update.loss.item() == pytest.approx((errors[0] ** 2 / 2 + 0.5 * errors[1] ** 2 / 2) / 2)
    assert update.td_errors.tolist() == list(errors)


def test_dqn_takes_hubers_loss_of_raw_rewards():
    assert dqn_on_tables(normalize_rewards=False).loss(TABLES).loss.item() == pytest.approx((1.5 + 0.5 * 4.5) / 2)


def test_dqn_values_only_legal_actions():
    learner = dqn_on_tables(double=False)
    learner.policy.task = Function(None)
    learner.policy.task.legal = lambda vector: torch.tensor([[True, False]] * 2)
    assert learner.loss(TABLES).td_errors.tolist() == [1 + 0.5 * 6 - 1, 7 - 2]


def test_duelling_adds_centred_advantages_to_the_value():
    policy = make_learner(alg="DQN", env_id="CartPole-v1").policy
    policy.head = Function(lambda states: states)
    assert policy.action_values(torch.tensor([[10.0, 1, 5]])).tolist() == [[8, 12]]


def test_dqn_copies_its_target_with_sync_and_otherwise_follows():
    rules = [
        DQN.target_rule(new_settings({"alg": "DQN", "env_id": "CartPole-v1", "tau": 0.1, "sync": s})) for s in (0, 9)
    ]
    assert rules == [Follower("weights", rate=0.1), Follower("weights", period=9)]


def test_td3_losses_and_the_actors_turns():
    learner = make_learner(alg="TD3", env_id="Pendulum-v1", separate_critic=False, target_noise=0, **RAW)
    for network, scale, action in (learner.policy, 1, 0.5), (learner.target, 2, -0.5):
        network.encoder.body = Function(lambda image, vector: vector)
        network.actor = Function(lambda s, action=action: torch.full_like(s, action).atanh())
        # Q₁ = s + a and Q₂ = 2 s, and twice that in the target network.
        network.critics = Function(lambda s, a, scale=scale: scale * torch.cat([s + a, 2 * s], 1).T)
    batch = batch_of([[0], [2]], [[1.0], [-1.0]], [1, 3], [0.25, 0], [[4], [9]], [1, 0.5])

    first, second = ({name: loss.item() for name, loss in terms(learner.loss(batch)).items()} for _ in range(2))

    returns = 1 + 0.25 * min(2 * (4 - 0.5), 16), 3
    value = ((1 - returns[0]) ** 2 + (0 - returns[0]) ** 2 + 0.5 * ((1 - 3) ** 2 + (4 - 3) ** 2)) / 4
    assert first == pytest.approx({"value": value})
    assert second == pytest.approx({"value": value, "policy": -(0.5 + 2.5) / 2, "saturation": 0})


def test_td7_losses():
    learner = make_learner(alg="TD7", env_id="Pendulum-v1", target_noise=0, policy_delay=1, kernels=False, **RAW)
    for network, scale in (learner.policy, 1), (learner.target, 2):
        # z(s) is the sign of s, z(s, a) = z(s) + a, π = z(s) / 2, Q₁ = s + z(s, a) and Q₂ = 3 s.
        network.embeddings.state = Function(lambda s: s)
        network.embeddings.pair = Function(lambda both: both.sum(1, keepdim=True))
        network.actor = Function(lambda s, z: (z / 2).atanh())
        network.critics[0] = Function(lambda sa, zs, scale=scale: scale * (sa[:, :1] + zs[:, 1:]))
        network.critics[1] = Function(lambda sa, zs, scale=scale: scale * 3 * sa[:, :1])
    batch = batch_of([[2]], [[0.25]], [1], [0.5], [[-4]], [1])
    losses = terms(learner.loss(batch._replace(successors=batch.observations)))

    target = 1 + 0.5 * 2 * min(-4 - 1.5, -12)
    expected = {"embedding": (1.25 - 1) ** 2, "value": ((3.25 - target) ** 2 + (6 - target) ** 2) / 2}
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(
        expected | {"policy": -(3.5 + 6) / 2, "saturation": 0}
    )


@pytest.mark.parametrize(
    ("flags", "owners"),
    [
        ({"alg": "TD3"}, {"value": {"critics"}, "policy": {"actor", "encoder"}}),
        ({"alg": "TD3", "separate_critic": False}, {"value": {"critics", "encoder"}, "policy": {"actor"}}),
        (
            {"alg": "TD7", "h_dim": (4,)},
            {"value": {"critics", "encoder"}, "policy": {"actor"}, "embedding": {"embeddings"}},
        ),
    ],
)
def test_each_loss_reaches_only_its_own_weights(flags, owners):
    learner = make_learner(env_id="Pendulum-v1", dim=8, policy_delay=1, learning_starts=4, batch_size=4, **flags)
    losses, reached = terms(learner.update(Progress())), {}
    for name in owners:
        learner.policy.zero_grad()
        losses[name].backward(retain_graph=True)
        reached[name] = {n.split(".")[0] for n, weight in learner.policy.named_parameters() if weight.grad is not None}
    assert reached == owners


def test_the_policy_loss_has_the_gradient_of_minus_q():
    actions = torch.tensor([[1.0], [3.0]], requires_grad=True)
    loss = policy_loss(actions, torch.square)
    loss.backward()
    assert (loss.item(), actions.grad.tolist()) == (-5, [[-1], [-3]])


def test_noise_is_clipped_and_actions_keep_their_bounds():
    learner = make_learner(alg="TD3", env_id="Pendulum-v1", dim=8, target_noise=10, target_noise_clip=0.25)
    assert [float(end) for end in learner.smoothed(torch.full((200, 1), 0.875)).aminmax()] == [0.625, 1]


def test_saturation_and_the_mean_size():
    assert saturation(torch.tensor([[2.9, -5.0]])).item() == 2
    assert with_unit_mean_size(torch.tensor([[1.0, -3.0], [0, 0]])).tolist() == [[0.5, -1.5], [0, 0]]


def test_the_maxima_of_planes_are_the_same_wherever_an_event_is():
    layer = CellsAndMaxima((2, 3, 3), 4)
    layer.cells.weight.data.zero_()
    planes = torch.zeros(2, 2, 3, 3)
    planes[0, 1, 0, 0] = planes[1, 1, 2, 1] = 5
    torch.testing.assert_close(layer(features(planes)), 5 * layer.maxima.weight[:, 1].expand(2, 4))
