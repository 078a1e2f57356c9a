import pytest
import torch
from parts import make_learner, recorded_rollouts

from ps.messages import Progress
from worker.nets.geometry import convolutions
from worker.nets.layers import PerOption, he
from worker.nets.normaliser import Normaliser
from worker.settings import Settings
from worker.training.vectors import flatten


@pytest.mark.parametrize(("alg", "count"), [("A3C", 51_106), ("Q", 379_935), ("VPN", 778_643)])
def test_default_networks_have_the_size_of_the_originals(alg, count):
    assert sum(p.numel() for p in make_learner(alg=alg).policy.parameters()) == count


def test_each_state_goes_through_its_own_options_weights():
    layers, states, options = PerOption((2, 3, 3), 4, he), torch.randn(5, 2, 3, 3), torch.tensor([3, 0, 3, 1, 0])
    expected = torch.stack([layers[option](state[None])[0] for state, option in zip(states, options, strict=True)])
    torch.testing.assert_close(layers(states, options), expected)


def test_same_padding_puts_the_odd_cell_last_as_tensorflow_does():
    settings = Settings(f_num=(1, 1), f_size=(3, 4), f_stride=(2, 1))
    assert [layer.padding for layer in convolutions(settings, 10, 9)] == [(1, 1, 0, 1), (1, 2, 1, 2)]
    policy = make_learner(alg="Q", f_num=(1, 2), f_size=(3, 4), f_stride=(2, 1)).policy
    assert policy.encoder.shape == (3, 5, 5)


def test_the_normalisers_sums_add_up_from_stale_copies_even_far_from_zero():
    shared, data = Normaliser((3,)), torch.randn(1601, 3) * 0.5 + 1000
    shared.absorb(data[:1])
    total = flatten(shared)["statistics"]
    start = total.clone()
    for batch in data[1:].chunk(16):
        stale = Normaliser((3,))
        own = flatten(stale)["statistics"].copy_(start)
        stale.absorb(batch)
        total += own - start
    torch.testing.assert_close(shared(data), (data - data.mean(0)) / data.std(0), atol=0.02, rtol=0)


def test_a_continuous_policys_mean_stays_within_the_bounds():
    policy = make_learner(alg="A3C", env_id="Pendulum-v1", h_dim=(2,)).policy
    policy.actor.bias.data.fill_(50)
    assert policy.distribution(torch.zeros(1, 2)).mean.item() == policy.greedy(torch.zeros(1, 2)).item() == 1


def replay_states(encoder, rollouts, column):
    """One environment, one step at a time, forgetting at each reset."""
    memory, states = encoder.blank_memory(1, "cpu"), []
    for rollout in rollouts:
        for t, valid in enumerate(rollout.valid[:, column]):
            state, memory = encoder(rollout.observations[t, column : column + 1], memory)
            memory = memory if valid else torch.zeros_like(memory)
            states.append(state[0])
    return torch.stack(states), memory[0]


@torch.no_grad()
def test_recurrent_state_runs_on_across_rollouts_resets_and_random_actions():
    learner = make_learner(alg="Q", env_id="tasks:Counter-v0", model="LSTM", t_max=3, num_envs=3, lstm_dim=5)
    for weight in learner.target.parameters():
        weight.normal_()
    rollouts = recorded_rollouts(learner)
    for _ in range(4):
        learner.update(Progress(step=0))  # Here ε is 1.
    assert not all(rollout.valid.all() for rollout in rollouts)

    everything = torch.ones(4, 3, dtype=torch.bool)
    unrolled = torch.cat([learner.policy.encoder.unroll(r, everything)[0].view(4, 3, 5)[:-1] for r in rollouts])
    for column in range(3):
        torch.testing.assert_close(unrolled[:, column], replay_states(learner.policy.encoder, rollouts, column)[0])
        own_memory = replay_states(learner.target.encoder, rollouts, column)[1]
        torch.testing.assert_close(learner._target_memory[column], own_memory)


@torch.no_grad()
def test_a3c_samples_from_its_distribution():
    policy = make_learner(alg="A3C", model="MLP", h_dim=(2,)).policy
    policy.actor.bias.copy_(torch.tensor([0.1, 0.2, 0.3, 0.4]).log())
    shares = policy.sample_among(torch.zeros(40_000, 2), None).bincount() / 40_000
    assert shares.tolist() == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.01)
