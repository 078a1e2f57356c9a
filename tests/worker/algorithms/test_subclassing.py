"""A subclass of a built-in algorithm is that algorithm, but for what it changes."""

import pytest
import torch
from harness import USER_CODE
from learning import trainer
from parts import OneProcess, make_learner, recorded_rollouts
from tiny import TINY

from launch.runs.configure import new_settings, resumed_settings
from ps.messages import Progress
from worker.algorithms.base import options_of, update_rules_of
from worker.common.errors import InputError
from worker.config.presets import with_preset
from worker.evaluation.scoring import evaluate
from worker.training.devices import seed_globals
from worker.training.vectors import flatten

EXAMPLES = USER_CODE.parents[2] / "examples"


@pytest.fixture(autouse=True)
def in_the_users_folder(monkeypatch):
    monkeypatch.chdir(USER_CODE)


FLAGS = TINY | {"VPN": TINY["VPN"] | {"env_id": "CartPole-v1", "learning_starts": 0}, "PaperVPN": TINY["VPN"]}


def weights_after(alg, variant):
    flags = FLAGS[alg] | {"alg": f"variants:{variant}{alg}" if variant else FLAGS[alg]["alg"]}
    if alg == "AlphaZero":
        seed_globals(0)
        return OneProcess(**flags).play()
    policy, train, _ = trainer(**flags)
    train(3)
    return flatten(policy)["weights"]


@pytest.mark.parametrize("alg", FLAGS)
def test_it_has_the_same_settings_and_learns_the_same_until_its_loss_changes(alg):
    built_in = FLAGS[alg]["alg"]
    for flags in ({"env_id": FLAGS[alg].get("env_id", "maze")}, FLAGS[alg]):
        base, same = (new_settings(flags | {"alg": name}).values for name in (built_in, f"variants:Same{alg}"))
        assert {name: same[name] for name in base} | {"alg": built_in} == base
    usual = weights_after(alg, "")
    assert torch.equal(weights_after(alg, "Same"), usual)
    assert torch.equal(weights_after(alg, "More"), usual) == (alg in ("NES", "CMAES"))  # They have no loss.


def test_it_takes_the_presets_and_adds_options():
    given = with_preset("hopper-ppo", {"alg": "variants:Tighter", "alg_arg": ("weight=2", "clip_range=0.3")})
    options = options_of(settings := new_settings(given | {"entropy_coef": 0.5}))
    assert (options.weight, options.clip_range, options.entropy_coef, options.batch_size) == (2, 0.3, 0.5, 64)
    assert options.update_epochs == settings.options["update_epochs"] == 3  # Its own default, and not the task's 10.
    assert settings.alg_arg == ("weight=2.0", "update_epochs=3")
    assert options_of(resumed_settings(settings, {"update_epochs": 5})).update_epochs == 5
    with pytest.raises(InputError, match="--clip-range: expected a number"):
        new_settings(given | {"alg_arg": ("clip_range=-1",)})


def test_the_examples_term_calms_the_policy():
    def effort(weight):
        policy, train, _ = trainer(
            alg=f"{EXAMPLES}/calmer.py:Calmer",
            alg_arg={"weight": weight},
            env_id="units:Aim",
            rollout_steps=256,
            lr=0.003,
        )
        train(4)
        return policy.outputs(policy.encoder.encode([torch.zeros(4, 0, 0, 0), 2.3 * torch.eye(4) - 0.6])).abs().mean()

    assert effort(10) < effort(0) / 3


def test_a_users_off_policy_algorithm_learns_with_n_steps_and_priorities():
    flags = {"n_step": 2, "priority_exponent": 0.6, "learning_starts": 300, "gamma": 0.3, "batch_size": 64, "lr": 0.01}
    policy, train, _ = trainer(alg=f"{EXAMPLES}/dqn.py:DoubleDQN", env_id="units:Cue", h_dim=(16,), **flags)
    untrained = evaluate(policy, 20, 0).mean
    train(150)
    assert untrained < 8.5 < evaluate(policy, 20, 0).mean


@pytest.mark.parametrize(("name", "groups"), [("SlowEmbeddings", {"embeddings", "actor"}), ("OwnActor", {"mine"})])
def test_a_subclass_keeps_the_groups_whose_weights_it_leaves_alone(command, name, groups):
    rules = update_rules_of(make_learner(alg=f"changed:{name}", env_id="Pendulum-v1", dim=4).policy)
    assert rules.curves(rules.scheduled(Progress())).keys() == {"train/lr", *(f"train/lr/{each}" for each in groups)}


def test_vpn_explores_as_its_subclass_says(command):
    rollouts = recorded_rollouts(learner := make_learner(alg="changed:AlwaysRight", env_id="CartPole-v1"))
    learner.gather(Progress())
    assert rollouts[0].actions.eq(1).all()


def test_an_override_that_acting_would_pass_by_is_refused(command):
    with pytest.raises(InputError, match="greedy_among"):
        make_learner(alg="changed:Unheeded", env_id="CartPole-v1")
