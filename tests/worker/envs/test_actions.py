"""Compound actions and masks: their maths by hand, and every algorithm that takes them learning to use them."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate
from harness import USER_CODE
from learning import trained_policy
from parts import make_learner

from launch.runs.configure import new_settings
from ps.messages import Progress
from worker.common.errors import InputError
from worker.envs.actions import ActionLayout
from worker.evaluation.scoring import evaluate
from worker.nets import distributions

NESTED = spaces.Dict(
    arm=spaces.Tuple([spaces.Box(0, 10, (2,)), spaces.Discrete(3, start=-1)]),
    keys=spaces.MultiBinary([1, 2]),
    menu=spaces.MultiDiscrete([2, 4], start=[10, 20]),
)


@pytest.fixture(autouse=True)
def in_the_users_folder(monkeypatch):
    monkeypatch.chdir(USER_CODE)


@pytest.mark.parametrize("xp", [np, torch])
def test_a_row_of_choices_and_numbers_becomes_the_nested_action(xp):
    action = ActionLayout(NESTED).decode(xp.asarray([[2, 0, 1, 1, 3, -0.5, 7]]), xp)
    assert [part.tolist() for part in action["arm"]] == [[[2.5, 10]], [1]]
    assert (action["keys"].tolist(), action["menu"].tolist()) == ([[[0, 1]]], [[11, 23]])


def test_random_actions_are_in_the_space_and_legal():
    layout, rng = ActionLayout(NESTED), np.random.default_rng(0)
    mask = {"arm": (None, [1, 0, 1]), "keys": [1, 1, 0, 1], "menu": (np.array([1, 1]), np.array([0, 0, 1, 0]))}
    rows = layout.random(200, rng, np.tile(layout.flat_mask(mask), (200, 1)))
    assert [set(column) for column in rows.T[:5]] == [{0, 2}, {0, 1}, {1}, {0, 1}, {2}]
    assert all(action in NESTED for action in iterate(batch_space(NESTED, 200), layout.decode(rows)))


def test_a_flat_choice_is_legal_if_all_its_parts_are():
    layout = ActionLayout(spaces.MultiDiscrete([2, 3]), flattens=True)
    assert layout.decode(np.arange(6)).tolist() == [[0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [1, 2]]
    assert layout.legal_options(np.array([[0, 1, 1, 0, 1]], bool)).tolist() == [[False] * 3 + [True, False, True]]


def test_the_compound_distribution_by_hand():
    layout = ActionLayout(spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(-np.inf, np.inf, (1,))]))
    outputs = torch.cat([torch.tensor([[1.0, 3, 1, 100, 3]]).log(), torch.tensor([[0.5]])], 1)
    outputs = distributions.among(outputs, torch.tensor([[True, True, True, False, True]]))
    log_std = torch.tensor([math.log(2)])
    distribution = distributions.distribution(layout, outputs, log_std)
    gaussian = -math.log(2 * math.sqrt(2 * math.pi))
    assert distribution.log_prob(torch.tensor([[0, 2, 2.5]])).item() == pytest.approx(
        math.log(0.25 * 0.75) + gaussian - 0.5
    )
    choice = -(0.25 * math.log(0.25) + 0.75 * math.log(0.75))
    assert distribution.entropy().item() == pytest.approx(2 * choice + 0.5 - gaussian)
    assert distribution.mode.tolist() == distributions.likeliest(layout, outputs).tolist() == [[1, 2, 0.5]]
    samples = distributions.sample_of(distributions.distribution(layout, outputs.expand(4000, -1), log_std))
    assert 1 not in samples[:, 1]
    assert [*samples.mean(0).tolist(), samples[:, 2].std().item()] == pytest.approx([0.75, 1.5, 0.5, 2], abs=0.08)


def myopic(alg):
    return {"gamma": 0.0}


def repeat(*case):
    """Of a path that another case takes."""
    return pytest.param(*case, marks=pytest.mark.matrix)


COMPOUND = [("PPO", "binary"), repeat("PPO", "multi"), repeat("PPO", "tuple"), repeat("A3C", "mixed")]
COMPOUND += [(alg, "mixed") for alg in ("PPO", "IMPALA", "REINFORCE", "NES")]
COMPOUND += [("Q", "multi"), repeat("VPN", "tuple"), ("ACER", "binary"), ("SAC", "boxes")]


@pytest.mark.parametrize(("alg", "kind"), COMPOUND)
def test_it_learns_a_compound_action(alg, kind):
    untrained, policy = trained_policy(alg, env_id="cues:Cue", env_arg={"actions": kind, "length": 2}, **myopic(alg))
    assert untrained < 1.7 < 1.9 < evaluate(policy, 100, 0).mean


MASKED = [("PPO", "observation", "discrete"), repeat("PPO", "info", "discrete"), repeat("PPO", "method", "discrete")]
MASKED += [(alg, "info", "discrete") for alg in ("IMPALA", "A3C", "ACER", "Q", "VPN")]
MASKED += [("PPO", "method", "binary"), ("Q", "info", "binary")]


@pytest.mark.parametrize(("alg", "source", "kind"), MASKED)
def test_it_learns_and_never_takes_an_illegal_action(alg, source, kind):
    flags = {"env_id": "cues:Masked", "env_arg": {"source": source, "actions": kind}, "action_mask": source}
    untrained, policy = trained_policy(alg, **myopic(alg), **flags)
    assert untrained < 8.5 < 9.5 < evaluate(policy, 20, 0).mean
    policy.settings = policy.settings.changed(eps_eval=1.0)
    assert evaluate(policy, 20, 0).mean < 7


@pytest.mark.parametrize("alg", ["NES", "CMAES", "REINFORCE"])
def test_whole_episodes_keep_to_the_mask(alg):
    untrained, policy = trained_policy(alg, 0.1, env_id="cues:Masked", action_mask="info")
    assert evaluate(policy, 100, 0).mean > untrained


def test_a_users_algorithm_that_knows_no_masks_is_kept_to_them():
    learner = make_learner(env_id="cues:Masked", action_mask="info", alg="learners:Tuned")
    assert sum(learner.update(Progress()).steps for _ in range(20)) > 200
    assert evaluate(learner.policy, 20, 0).episodes == 20


def test_a_target_is_the_best_legal_value():
    plain = {"sync": 100, "action_gap": 0.0, "normalize_rewards": False}
    learner = make_learner(env_id="cues:Masked", action_mask="info", alg="Q", core="paper", gamma=1.0, ld=0.0, **plain)
    learner.target.transition.forward = lambda states: torch.arange(4.0).repeat_interleave(len(states))
    learner.target.value.forward = lambda values: values
    rollout = learner.actor.rollout(5, None)
    best = (learner.policy.task.legal(rollout.vectors[1:]) * torch.arange(4.0)).amax(2)
    assert best.min() < 3
    torch.testing.assert_close(learner.returns(rollout)[0], rollout.rewards + best)


def test_what_cannot_be_one_choice_is_refused_with_those_who_take_it():
    with pytest.raises(InputError, match=r"Q cannot handle the compound actions .* Use A3C or IMPALA or PPO or NES"):
        new_settings({"env_id": "cues:Cue", "env_arg": {"actions": "mixed"}, "alg": "Q"})
    chosen = [new_settings({"env_id": "cues:Cue", "env_arg": {"actions": kind}}).alg for kind in ("mixed", "multi")]
    assert chosen == ["PPO", "PPO"]
