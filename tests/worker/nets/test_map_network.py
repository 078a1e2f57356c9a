"""The fast presets' parts, each against a plain reference."""

import numpy as np
import pytest
import torch
from parts import make_learner, recorded_rollouts

from ps.messages import Progress
from ps.rules import Adam
from worker.config.presets import read_preset
from worker.envs.collect.env import CollectVectorEnv
from worker.nets.centred import centre
from worker.training.muon import Muon
from worker.training.update_rules import LocalOptimiser, update_rule
from worker.training.vectors import WEIGHTS, flatten


def grids(count=20):
    return torch.from_numpy(CollectVectorEnv(count).reset(seed=0)[0]["grid"])


def test_centring_equals_cutting_a_window_round_the_agent():
    for grid, centred in zip(grids(), centre(grids()), strict=True):
        row, column = grid[1].nonzero()[0]
        padded = np.pad(torch.stack([1 - grid[0], grid[2]]), [(0, 0), (7, 7), (7, 7)])
        assert np.array_equal(centred, padded[:, row : row + 15, column : column + 15])


@torch.no_grad()
def test_the_value_is_the_same_for_all_eight_symmetries():
    value, planes = make_learner(model="MAP").policy.value, centre(grids()).float()
    views = [view.rot90(turns, (2, 3)) for view in (planes, planes.mT) for turns in range(4)]
    values = torch.stack([value(torch.cat([view.flatten(1), torch.ones(20, 1)], 1)) for view in views])
    torch.testing.assert_close(values, values[:1].expand(8, -1))
    assert values[0].std() > 1e-3


def test_the_model_learns_from_experience_to_predict_the_real_next_map():
    learner = make_learner(**read_preset("collect-fast") | {"num_envs": 256, "h_dim": (16,), "num_workers": 1})
    policy, weights = learner.policy, flatten(learner.policy)[WEIGHTS]
    optimiser = LocalOptimiser(update_rule(learner.settings, [p.shape for p in policy.parameters()]), weights)

    def share_of_exact_predictions():
        rollout = learner.actor.rollout(1, None)
        steps, states = rollout.steps(*rollout.valid.nonzero().T), policy.encoder.unroll(rollout, rollout.starts)[0]
        real = policy.encoder.perceive(steps.next_observations)
        return policy.predict(states, steps)[0][:, :-1].eq(real[:, :-1]).all(1).float().mean()

    assert share_of_exact_predictions() < 0.5
    for _ in range(200):
        gradients = torch.autograd.grad(learner.update(Progress()).loss, list(policy.parameters()))
        weights += optimiser.change(torch.cat([gradient.flatten() for gradient in gradients]), 0.02)
    assert share_of_exact_predictions() > 0.9


def test_the_map_losses_equal_hand_computed_values():
    policy = make_learner(model="MAP", num_envs=6).policy
    learner = make_learner(model="MAP", num_envs=6, max_episode_length=9)
    rollout = learner.actor.rollout(1, None)
    steps, states = rollout.steps(*rollout.valid.nonzero().T), policy.encoder.unroll(rollout, rollout.starts)[0]
    for tensor in (*policy.dynamics.network.output.parameters(), policy.dynamics.keep):
        tensor.data.zero_()

    # All outputs are now 0: even odds for the end and for each cell surviving, and eight equal slides.
    losses = {name: loss.item() for name, loss in policy.predict(states, steps)[1].items()}
    duration = (steps.durations - 0.5).sum().item()
    expected = {"reward": steps.rewards.square().sum().item() / 2, "duration": duration, "end": 6 * np.log(2)}
    expected["consistency"] = 6 * np.log(8) + states[:, :-1].sum().item() * np.log(2) + duration
    assert losses == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("model", ["MAP", "MLP"])
def test_reusing_the_bootstraps_plan_gives_the_actions_of_planning_again(model):
    learner = make_learner(model=model, t_max=1, eps=0.0, eps_step=0, branch=(2, 1))
    learner.target = learner.policy.eval()
    rollouts = recorded_rollouts(learner)
    for _ in range(25):
        learner.update(Progress())
        rollout = rollouts[-1]
        with torch.no_grad():
            states, _ = learner.policy.encoder.unroll(rollout, rollout.starts)
            assert not len(states) or torch.equal(learner.policy.greedy(states), rollout.actions[rollout.valid])


@pytest.mark.parametrize("bfloat16", [False, True])
def test_muon_equals_torchs_and_leaves_the_rest_to_adam(bfloat16):
    matrix, bias = torch.zeros(40, 20), torch.zeros(40)
    references = torch.optim.Muon([matrix], 0.1, weight_decay=0.2, momentum=0.9), torch.optim.Adam([bias], 0.01)
    weights = torch.zeros(840)
    local = LocalOptimiser(Muon((matrix.shape, bias.shape), Adam(), 0.2, bfloat16), weights)
    for _ in range(4):
        matrix.grad, bias.grad = torch.randn(40, 20), torch.randn(40)
        weights += local.change(torch.cat([matrix.grad.flatten(), bias.grad]), 0.1)
        for reference in references:
            reference.step()
    torch.testing.assert_close(weights[800:], bias)
    assert (weights[:800] - matrix.flatten()).norm() < 0.03 * matrix.norm()  # torch's runs in bfloat16.
